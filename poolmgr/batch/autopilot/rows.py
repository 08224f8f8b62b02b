"""Stores the state of each autopilot row."""

from sqlalchemy import delete, insert, select

from poolmgr.batch.autopilot.rules import RowState
from poolmgr.batch.definitions.model.tasks import AutopilotRow
from poolmgr.batch.rules.status import FINISHED, Status
from poolmgr.batch.store.records import ALL, Records, c
from poolmgr.batch.store.schema import autopilot_rows, terms
from poolmgr.store.database import Transaction

_UNFINISHED = [status.value for status in set(Status) - FINISHED]


def read(transaction: Transaction, autopilot: str, row: AutopilotRow) -> RowState:
    query = select(*autopilot_rows.c[RowState._fields]).filter_by(autopilot=autopilot, name=row.name)
    state = RowState(*transaction.execute(query).first() or ())
    return state._replace(switch=None) if state.switch == row.active else state


def write(transaction: Transaction, autopilot: str, row: AutopilotRow, state: RowState) -> None:
    key = {"autopilot": autopilot, "name": row.name}
    transaction.execute(delete(autopilot_rows).filter_by(**key))
    transaction.execute(insert(autopilot_rows), key | state._asdict())


def switch(transaction: Transaction, autopilot: str, row: AutopilotRow, on: bool) -> None:
    """Switch a row on or off. This overrides the file until the file says the same."""
    state = read(transaction, autopilot, row)
    if state.is_active(row) != on:
        override, since = None if on == row.active else on, transaction.now if on else None
        write(transaction, autopilot, row, state._replace(switch=override, since=since))


def in_flight(records: Records, row: AutopilotRow) -> int | None:
    """Find an unfinished request like the row's, from any source. A stopped job's items do not count."""
    alike = select(terms.c.id).filter_by(name=row.task.name, owner=row.user)
    query = ALL.where(c.status.in_(_UNFINISHED), c.run_control == row.run_control, c.terms.in_(alike))
    for record in records.where(query.order_by(c.instance)):
        job = record
        while job.parent and job.status is Status.PENDING:
            job = records.get(job.parent)
        if job.status not in FINISHED:
            return record.instance
    return None
