"""Run controls, which are named sets of parameters that belong to a user."""

import json
import shlex
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from sqlalchemy import delete, insert, select

from poolmgr.batch.definitions.model.tasks import Task
from poolmgr.batch.store.records import Refusal, encode_params
from poolmgr.batch.store.schema import run_controls
from poolmgr.store.database import Transaction
from ubb.diagnostics import brief, suggest

Frequency = Literal["always", "once", "never"]

_OFF = ("", "0", "n", "no", "false", "off", "none")

c = run_controls.c


class RunControl(NamedTuple):
    params: dict[str, Any]
    autopilot: bool = False
    frequency: Frequency = "always"

    def check_for_autopilot(self, tasks: Iterable[Task]) -> None:
        for task in tasks:
            for name in task.manual_params:
                if str(self.params.get(name)).lower() not in _OFF:
                    raise Refusal(
                        f"an autopilot's run control cannot set {name}: {task.name} has it in `manual_params`"
                    )


def of_user(transaction: Transaction, user: str, *only: str) -> dict[str, RunControl]:
    query = select(run_controls).where(c.owner == user, *(c.name == name for name in only)).order_by(c.name)
    return {
        row.name: RunControl(json.loads(row.params), bool(row.autopilot), row.frequency or "always")
        for row in transaction.execute(query)
    }


def read(transaction: Transaction, user: str, name: str, *, autopilot: bool = False) -> RunControl:
    """Return a run control, or raise an error that gives the command to save it."""
    found = of_user(transaction, user, name).get(name)
    if found and (found.autopilot or not autopilot):
        return found
    params = [f"--param={key}={value}" for key, value in (found.params if found else {}).items()]
    words = shlex.join([name, "--user", user, *["--autopilot"] * autopilot, *params])
    save = f"save it with `poolmgr job control save {words}`"
    if found:
        raise Refusal(f"the run control {brief(name)} is not marked for an autopilot; {save}")
    remedy = suggest(name, of_user(transaction, user), save)
    raise Refusal(f"the user {user} has no run control {brief(name)}; {remedy}")


def write(transaction: Transaction, user: str, name: str, control: RunControl | None) -> None:
    """Save a run control, or delete it if `control` is None."""
    transaction.execute(delete(run_controls).where(c.owner == user, c.name == name))
    if control is not None:
        row = control._asdict() | {"owner": user, "name": name, "params": encode_params(control.params)}
        transaction.execute(insert(run_controls), row)
