"""How far each recurrence has got, and what it has skipped."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import Select, insert, select, update

from poolmgr.batch.definitions.calendars.schedule import Schedule
from poolmgr.batch.definitions.model.definitions import Recurrence
from poolmgr.batch.rules.recurring import RecurrenceState
from poolmgr.batch.rules.status import Status
from poolmgr.batch.store.schema import requests, series, skips
from poolmgr.store.database import Transaction

_MOST_COUNTED = 100_000
_ALL: Select[*tuple[Any, ...]] = select(
    *series.c["name", "state", "message", "reached", "latest"],
    select(requests.c.status).where(requests.c.instance == series.c.latest).scalar_subquery(),
    series.c.schedule,
)


class StoredRecurrence(NamedTuple):
    state: RecurrenceState
    message: str | None
    reached: float
    latest: int | None
    latest_status: Status | None
    schedule: str  # its `signature`


class Skip(NamedTuple):
    earliest: float
    latest: float
    instants: int
    reason: str


def read(transaction: Transaction) -> dict[str, StoredRecurrence]:
    return {
        name: StoredRecurrence(
            RecurrenceState(state), message, reached, latest, status and Status(status), schedule
        )
        for name, state, message, reached, latest, status, schedule in transaction.execute(_ALL).all()
    }


def signature(schedule: Schedule) -> str:
    return schedule.model_dump_json(exclude_defaults=True)


def enrol(transaction: Transaction, recurrence: Recurrence) -> None:
    """A new or edited schedule counts from now. What was due under the old one is skipped."""
    schedule, now = signature(recurrence.schedule), transaction.now
    values = {"schedule": schedule, "stops_on_error": recurrence.on_error == "stop"}
    row = transaction.execute(
        select(*series.c["schedule", "reached"]).where(series.c.name == recurrence.name)
    ).first()
    if row is None:
        transaction.execute(
            insert(series),
            values | {"name": recurrence.name, "state": RecurrenceState.ACTIVE.value, "reached": now},
        )
    else:
        old, reached = Schedule.model_validate_json(row.schedule), row.reached
        if signature(old) != schedule:
            due = itertools.takewhile(lambda instant: instant <= now, old.instants(reached))
            if instants := list(itertools.islice(due, _MOST_COUNTED)):
                reason = "the schedule was edited" + "; later ones are not counted" * (
                    len(instants) == _MOST_COUNTED
                )
                skip(transaction, recurrence.name, reached, instants, reason)
            reached = max(reached, now)
        write(transaction, recurrence.name, reached=reached, **values)


def write(transaction: Transaction, name: str, **values: Any) -> None:
    transaction.execute(update(series).where(series.c.name == name), values)


def note_failure(transaction: Transaction, name: str, message: str) -> None:
    stopped = {"state": RecurrenceState.STOPPED.value, "message": f"{message}, and it has `on_error: stop`"}
    transaction.execute(update(series).where(series.c.name == name, series.c.stops_on_error), stopped)


def skip(transaction: Transaction, name: str, reached: float, instants: Sequence[float], reason: str) -> None:
    """`reached` is the instant before these. Skips that follow each other for one reason share a row."""
    same = update(skips).where(skips.c.series == name, skips.c.latest == reached, skips.c.reason == reason)
    if not transaction.execute(
        same.values(latest=instants[-1], instants=skips.c.instants + len(instants))
    ).rowcount:
        transaction.execute(
            insert(skips), {"series": name} | Skip(instants[0], instants[-1], len(instants), reason)._asdict()
        )


def skipped(transaction: Transaction, name: str, most: int) -> list[Skip]:
    """The latest first."""
    query = select(*skips.c[Skip._fields]).where(skips.c.series == name).order_by(skips.c.earliest.desc())
    return [Skip(*row) for row in transaction.execute(query.limit(most)).all()]
