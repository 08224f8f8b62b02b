"""Named sets of parameters, which each user keeps."""

import json
import shlex
from collections.abc import Mapping
from typing import Any

from sqlalchemy import delete, insert, select

from poolmgr.batch.store.database import Transaction
from poolmgr.batch.store.lifecycle import encode_params
from poolmgr.batch.store.schema import run_controls
from poolmgr.errors import Error
from ubb.diagnostics import brief, suggest

c = run_controls.c


class Unknown(Error):
    pass


def of_user(transaction: Transaction, user: str) -> dict[str, dict[str, Any]]:
    rows = transaction.execute(select(c.name, c.params).where(c.owner == user).order_by(c.name))
    return {name: json.loads(params) for name, params in rows.all()}


def read(transaction: Transaction, user: str, name: str | None) -> dict[str, Any]:
    if name is None:
        return {}
    params = transaction.execute(select(c.params).where(c.owner == user, c.name == name)).scalar()
    if params is None:
        remedy = suggest(
            name,
            of_user(transaction, user),
            f"save it with `poolmgr job control save {shlex.join([name, '--user', user])}`",
        )
        raise Unknown(f"the user {user} has no run control {brief(name)}; {remedy}")
    return dict(json.loads(params))


def write(transaction: Transaction, user: str, name: str, params: Mapping[str, Any] | None) -> None:
    """None deletes it."""
    transaction.execute(delete(run_controls).where(c.owner == user, c.name == name))
    if params is not None:
        transaction.execute(
            insert(run_controls), {"owner": user, "name": name, "params": encode_params(params)}
        )
