"""Named sets of parameters, which each user keeps."""

import json
import shlex
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from sqlalchemy import delete, insert, select

from poolmgr.batch.definitions.model.tasks import Task
from poolmgr.batch.store.lifecycle import encode_params
from poolmgr.batch.store.schema import run_controls
from poolmgr.errors import Error
from poolmgr.store.database import Transaction
from ubb.diagnostics import brief, suggest

Frequency = Literal["always", "once", "never"]

_OFF = ("", "0", "n", "no", "false", "off", "none")

c = run_controls.c


class Unusable(Error):
    pass


class RunControl(NamedTuple):
    params: dict[str, Any]
    autopilot: bool = False
    frequency: Frequency = "always"

    def check_for_autopilot(self, tasks: Iterable[Task]) -> None:
        for task in tasks:
            for name in task.manual_params:
                if str(self.params.get(name)).lower() not in _OFF:
                    raise Unusable(
                        f"an autopilot's run control cannot set {name}: {task.name} has it in `manual_params`"
                    )


def of_user(transaction: Transaction, user: str, *only: str) -> dict[str, RunControl]:
    query = select(run_controls).where(c.owner == user, *(c.name == name for name in only)).order_by(c.name)
    return {
        row.name: RunControl(json.loads(row.params), bool(row.autopilot), row.frequency or "always")
        for row in transaction.execute(query)
    }


def read(transaction: Transaction, user: str, name: str, *, autopilot: bool = False) -> RunControl:
    found = of_user(transaction, user, name).get(name)
    if found and (found.autopilot or not autopilot):
        return found
    params = [f"--param={key}={value}" for key, value in (found.params if found else {}).items()]
    words = shlex.join([name, "--user", user, *["--autopilot"] * autopilot, *params])
    save = f"save it with `poolmgr job control save {words}`"
    if found:
        raise Unusable(f"the run control {brief(name)} is not marked for an autopilot; {save}")
    raise Unusable(
        f"the user {user} has no run control {brief(name)}; {suggest(name, of_user(transaction, user), save)}"
    )


def write(transaction: Transaction, user: str, name: str, control: RunControl | None) -> None:
    """None deletes it."""
    transaction.execute(delete(run_controls).where(c.owner == user, c.name == name))
    if control is not None:
        row = control._asdict() | {"owner": user, "name": name, "params": encode_params(control.params)}
        transaction.execute(insert(run_controls), row)
