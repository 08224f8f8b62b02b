"""Frees the allocations of runs that have ended and cannot resume. Each run does this as it begins."""

import contextlib
from collections.abc import Iterator

from sqlalchemy import Connection, select
from sqlalchemy.exc import DBAPIError

from poolmgr.batch.execution.identity import ProcessIdentity
from poolmgr.batch.parallel import allocations, application
from poolmgr.batch.parallel.allocations import Owner
from poolmgr.batch.rules.status import FAILED, FINISHED
from poolmgr.batch.store import schema
from poolmgr.batch.store.database import Database
from poolmgr.batch.store.records import ALL, Records, c
from poolmgr.store.backend import Unavailable
from poolmgr.store.database import Transaction


def scheduler_id(transaction: Transaction) -> str:
    return str(transaction.execute(select(schema.identity)).scalar_one())


def free_abandoned(connection: Connection, scheduler: Database) -> list[str]:
    """Free abandoned allocations and commit. Return a warning for each run that cannot be freed yet."""
    faults = []
    for owner in list(_abandoned(allocations.owners(connection), scheduler)):
        try:
            if connection.dialect.name == "postgresql":
                connection.exec_driver_sql("SET LOCAL lock_timeout = '100ms'")
            application.lock(connection)
            allocations.free(connection, owner)
            connection.commit()
        except DBAPIError as error:
            connection.rollback()
            if not owner.outcome:  # A run that has succeeded holds nothing.
                cause = str(error.orig).splitlines()[0]
                faults.append(f"cannot yet free what run {owner.instance} holds: {cause}")
    connection.commit()
    return faults


def _abandoned(found: list[Owner], scheduler: Database) -> Iterator[Owner]:
    for owner in found:
        caller = ProcessIdentity.decode(owner.worker) if owner.instance < 0 else None
        if caller and caller.is_local and caller.process.wait(0):
            yield owner
    if any(owner.instance > 0 for owner in found):
        with contextlib.suppress(Unavailable), scheduler.reading() as transaction:
            records, own = Records(transaction), scheduler_id(transaction)
            batch = {it.instance: it for it in found if it.instance > 0 and it.scheduler == own}
            for record in records.where(ALL.where(c.instance.in_(batch))):
                whole = records.root(record).status
                may_resume = record.status in FAILED and records.key_of(record).task.restartable
                may_resume &= whole in FAILED or whole not in FINISHED
                alive = record.status not in FINISHED or may_resume
                if alive and record.submitted == batch[record.instance].submitted:
                    del batch[record.instance]
            yield from batch.values()
