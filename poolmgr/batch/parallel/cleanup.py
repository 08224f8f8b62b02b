"""A run that can resume keeps its holdings. Any other's are freed by the next run that begins."""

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


def identity(transaction: Transaction) -> str:
    return str(transaction.execute(select(schema.identity)).scalar_one())


def sweep(connection: Connection, scheduler: Database) -> list[str]:
    """It commits, and returns what it could not do. One that cannot be freed now holds up nobody."""
    faults = []
    for holder in list(_abandoned(allocations.holders(connection), scheduler)):
        try:
            if connection.dialect.name == "postgresql":
                connection.exec_driver_sql("SET LOCAL lock_timeout = '100ms'")
            application.take_turn(connection)
            allocations.free(connection, holder)
            connection.commit()
        except DBAPIError as error:
            connection.rollback()
            if not holder.outcome:  # such a one holds nothing
                faults.append(
                    f"cannot yet free what run {holder.instance} holds: {str(error.orig).splitlines()[0]}"
                )
    connection.commit()
    return faults


def _abandoned(found: list[Owner], scheduler: Database) -> Iterator[Owner]:
    for holder in found:
        if (
            holder.instance < 0
            and (worker := ProcessIdentity.decode(holder.worker)).is_local
            and worker.process.wait(0)
        ):
            yield holder
    if any(holder.instance > 0 for holder in found):
        with contextlib.suppress(Unavailable), scheduler.reading() as transaction:
            records, own = Records(transaction), identity(transaction)
            batch = {it.instance: it for it in found if it.instance > 0 and it.scheduler == own}
            for record in records.where(ALL.where(c.instance.in_(batch))):
                whole = records.root(record).status
                may_resume = record.status in FAILED and records.key_of(record).task.restartable
                alive = record.status not in FINISHED or (
                    may_resume and (whole in FAILED or whole not in FINISHED)
                )
                if alive and record.submitted == batch[record.instance].submitted:
                    del batch[record.instance]
            yield from batch.values()
