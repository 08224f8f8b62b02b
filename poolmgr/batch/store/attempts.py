"""A runner's writes. Each counts only if the request is still Processing under the runner's ticket."""

from typing import Any, NamedTuple

from sqlalchemy import bindparam

from poolmgr.batch.rules.admission_key import AdmissionKey
from poolmgr.batch.rules.status import ACTIVE, SUCCEEDED, Status
from poolmgr.batch.store import lifecycle
from poolmgr.batch.store.database import Database
from poolmgr.batch.store.records import (
    ALL,
    COLUMNS,
    SEEN,
    Records,
    RequestRecord,
    c,
    known_keys,
    seen,
    storable,
)
from poolmgr.store.backend import Clock

_CLAIM = SEEN.values(started=Clock(), beat=Clock()).returning(*COLUMNS)
_BEAT = SEEN.values(beat=Clock()).returning(c.instance)
_SUCCEED = SEEN.values(ended=Clock()).returning(c.instance)
_UNDER = ALL.where(c.instance == bindparam("number"), c.ticket == bindparam("held"))


class Result(NamedTuple):
    status: Status
    message: str | None = None
    exit_code: int | None = None


def claim(database: Database, instance: int, ticket: int, worker: str) -> RequestRecord | None:
    """None if it is not this runner's to run. It is safe to repeat."""
    values = {"status": Status.PROCESSING.value, "worker": worker, "message": None}
    if row := database.write(
        _CLAIM, values | {"number": instance, "held": ticket, "was": Status.INITIATED.value}
    ):
        return RequestRecord.of(row)
    with database.reading() as transaction:
        found = Records(transaction).where(_UNDER, number=instance, held=ticket)
    return next((record for record in found if record.worker == worker and record.status in ACTIVE), None)


def terms_of(database: Database, record: RequestRecord) -> AdmissionKey:
    if terms := known_keys.get(record.terms):
        return terms
    with database.reading() as transaction:
        return Records(transaction).terms(record.terms)


def report(database: Database, record: RequestRecord, progress: str | None) -> bool:
    """Show that the run is alive. False if it is fenced off."""
    values = {} if progress is None else {"progress": storable(progress)}
    return bool(database.write(_BEAT, values | seen(record)))


def finish(
    database: Database, record: RequestRecord, result: Result, progress: str | None, *, plain: bool
) -> bool:
    """`plain`: a success has no report to post and nobody to tell."""
    values: dict[str, Any] = {"exit_code": result.exit_code}
    if progress is not None:
        values["progress"] = storable(progress)
    if (
        plain and result.status in SUCCEEDED and not record.parent
    ):  # nothing follows from it, so it needs no decision
        values |= {"status": result.status.value, "message": result.message and storable(result.message)}
        return bool(database.write(_SUCCEED, values | seen(record), notify=True))
    with database.locked_transaction() as transaction:
        return lifecycle.end(Records(transaction), record, result.status, result.message, **values)
