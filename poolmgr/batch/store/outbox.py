"""The outbox of reports and notices.

A message is written in the transaction that causes it, and a distributor delivers it later.
"""

import json
from collections.abc import Collection
from enum import StrEnum
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, delete, insert, or_, select, update

from poolmgr.batch.store.schema import outbox
from poolmgr.store.database import Transaction

REPORT, NOTICE = "report", "notice"

c = outbox.c


class OutboxState(StrEnum):
    WAITING = "waiting"
    ACTIVE = "active"
    DONE = "done"
    FAILED = "failed"


class OutboxMessage(NamedTuple):
    id: int
    kind: str
    route: str  # Each route has its own limit on deliveries, so a stuck route delays no other.
    body: dict[str, Any]
    state: OutboxState
    attempts: int
    created: float
    due: float  # While the message is active, this is when its holder's lease expires.
    server: str | None  # Only this server's distributors can deliver it, since the files are there.
    instance: int | None  # The report belongs to this request.
    family: int | None  # This is the request's outermost job, which is not purged before the delivery.
    holder: str | None
    message: str | None  # This says why the delivery failed, or where the report was posted.


def add(transaction: Transaction, kind: str, body: dict[str, Any], *, route: str = "", **values: Any) -> int:
    row = values | {"kind": kind, "route": route or kind, "body": json.dumps(body), "attempts": 0}
    row |= {"state": OutboxState.WAITING.value, "created": transaction.now, "due": transaction.now}
    transaction.changed = True
    return int(transaction.execute(insert(outbox).returning(c.id), row).scalar_one())


def where(
    transaction: Transaction, *conditions: ColumnElement[bool], order: Any = c.id, limit: int | None = None
) -> list[OutboxMessage]:
    query = select(*c[OutboxMessage._fields]).where(*conditions).order_by(order).limit(limit)
    found = (OutboxMessage(*row) for row in transaction.execute(query).all())
    return [row._replace(body=json.loads(str(row.body)), state=OutboxState(row.state)) for row in found]


def report_of(transaction: Transaction, instance: int) -> OutboxMessage | None:
    return next(iter(where(transaction, c.instance == instance)), None)


def first_waiting(transaction: Transaction, server: str, full: Collection[str]) -> OutboxMessage | None:
    """Return the server's waiting message that is due first, leaving out the `full` routes."""
    waiting, mine = c.state == OutboxState.WAITING.value, or_(c.server.is_(None), c.server == server)
    return next(iter(where(transaction, waiting, mine, c.route.not_in(full), order=c.due, limit=1)), None)


def write(transaction: Transaction, seen: OutboxMessage, state: OutboxState, **values: Any) -> bool:
    """Update a message. Return False if its state or its attempt has changed since it was read."""
    same = update(outbox).filter_by(id=seen.id, state=seen.state.value, attempts=seen.attempts)
    return bool(transaction.execute(same, values | {"state": state.value}).rowcount)


def remove(transaction: Transaction, *conditions: ColumnElement[bool]) -> None:
    transaction.execute(delete(outbox).where(*conditions))
