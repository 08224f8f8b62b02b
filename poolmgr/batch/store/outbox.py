"""The outbox. An errand is written in the transaction that causes it, and a distributor delivers it."""

import json
from collections.abc import Collection
from enum import StrEnum
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, delete, insert, or_, select, update

from poolmgr.batch.store.schema import errands
from poolmgr.store.database import Transaction

REPORT, NOTICE = "report", "notice"

c = errands.c


class OutboxState(StrEnum):
    WAITING = "waiting"
    ACTIVE = "active"
    DONE = "done"
    FAILED = "failed"


class OutboxMessage(NamedTuple):
    id: int
    kind: str
    route: str  # only so many of one route are under way at once, so that a stuck one holds up no other
    body: dict[str, Any]
    state: OutboxState
    attempts: int
    created: float
    due: float  # while it is active, when its holder's lease runs out
    server: str | None  # whose distributors must do it, since the files are there
    instance: int | None  # the request that it posts
    family: int | None  # that request's outermost job, which is not purged before it is done
    holder: str | None
    message: str | None  # why it has failed, or where it has gone


def add(transaction: Transaction, kind: str, body: dict[str, Any], *, route: str = "", **values: Any) -> int:
    row: dict[str, Any] = {
        "kind": kind,
        "route": route or kind,
        "body": json.dumps(body),
        "state": OutboxState.WAITING.value,
    }
    row |= values | {"attempts": 0, "created": transaction.now, "due": transaction.now}
    transaction.changed = True
    return int(transaction.execute(insert(errands).returning(c.id), row).scalar_one())


def where(
    transaction: Transaction, *conditions: ColumnElement[bool], order: Any = c.id, most: int | None = None
) -> list[OutboxMessage]:
    query = select(*c[OutboxMessage._fields]).where(*conditions).order_by(order).limit(most)
    found = (OutboxMessage(*row) for row in transaction.execute(query).all())
    return [it._replace(body=json.loads(str(it.body)), state=OutboxState(it.state)) for it in found]


def report_of(transaction: Transaction, instance: int) -> OutboxMessage | None:
    return next(iter(where(transaction, c.instance == instance)), None)


def first_waiting(transaction: Transaction, server: str, full: Collection[str]) -> OutboxMessage | None:
    """The next to be due, leaving out the routes that are full."""
    mine = or_(c.server.is_(None), c.server == server)
    found = where(
        transaction, c.state == OutboxState.WAITING.value, mine, c.route.not_in(full), order=c.due, most=1
    )
    return next(iter(found), None)


def write(transaction: Transaction, errand: OutboxMessage, state: OutboxState, **values: Any) -> bool:
    """False if it has changed hands since it was read."""
    same = update(errands).where(
        c.id == errand.id, c.state == errand.state.value, c.attempts == errand.attempts
    )
    return bool(transaction.execute(same, values | {"state": state.value}).rowcount)


def remove(transaction: Transaction, *conditions: ColumnElement[bool]) -> None:
    transaction.execute(delete(errands).where(*conditions))
