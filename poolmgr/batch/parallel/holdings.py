"""What each run holds. It is kept in the application's database, so that it commits with the run's own work.

A restartable run keeps its holdings through a failure. Whatever has no such owner is freed by the next run
that begins. Users' databases have these tables: a change here must upgrade them.
"""

import contextlib
import time
from collections.abc import Collection
from typing import Any, NamedTuple

from sqlalchemy import (
    BigInteger,
    Column,
    Connection,
    Double,
    Integer,
    MetaData,
    Table,
    Text,
    delete,
    insert,
    inspect,
    select,
    text,
    update,
)

from poolmgr.batch.definitions.tasks import Tables
from poolmgr.batch.parallel import application
from poolmgr.batch.parallel.application import quoted
from poolmgr.batch.rules.status import FAILED, FINISHED
from poolmgr.batch.store.backend import Unavailable
from poolmgr.batch.store.database import Database
from poolmgr.batch.store.records import ALL, Records, c
from poolmgr.batch.workers import Worker
from poolmgr.errors import Error

SHARED = 0  # the number of the base table

metadata = MetaData()
runs = Table(
    "poolmgr_runs",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("instance", BigInteger, unique=True),  # an online run's is minus its id
    Column(
        "submitted", Double, nullable=False
    ),  # tells it from the same instance in another scheduler's database
    Column("ticket", Integer, nullable=False),
    Column("process", Text, nullable=False),
    Column("worker", Text, nullable=False),
    Column("outcome", Text),  # once it has succeeded, in case the scheduler has not heard
    sqlite_autoincrement=True,
)


def _held(name: str, *columns: Column[Any]) -> Table:
    keys = (
        Column("instance", BigInteger, primary_key=True, autoincrement=False),
        Column("name", Text, primary_key=True),
    )
    return Table(name, metadata, *keys, *columns)


copies = _held(
    "poolmgr_copies", Column("number", Integer, nullable=False), Column("physical", Text, nullable=False)
)
claims = _held("poolmgr_claims", Column("column_name", Text, primary_key=True))
steps = _held("poolmgr_steps", Column("result", Text, nullable=False))


class Holder(NamedTuple):
    instance: int
    submitted: float
    ticket: int
    process: str
    worker: str
    outcome: str | None = None


class Busy(Error):
    pass


def prepare(connection: Connection) -> None:
    """Takes the turn, for the rest of the transaction."""
    application.take_turn(connection)
    if not inspect(connection).has_table(runs.name):
        metadata.create_all(connection)


def holders(connection: Connection) -> list[Holder]:
    return [Holder(*row) for row in connection.execute(select(*runs.c[Holder._fields]).order_by(runs.c.id))]


def sweep(connection: Connection, scheduler: Database) -> None:
    found = holders(connection)
    dead = [
        it
        for it in found
        if it.instance < 0 and (worker := Worker.decode(it.worker)).is_local and worker.process.wait(0)
    ]
    if batch := {it.instance: it for it in found if it.instance > 0}:
        with contextlib.suppress(Unavailable), scheduler.reading() as transaction:
            records = Records(transaction)
            for record in records.where(ALL.where(c.instance.in_(batch))):
                may_resume = record.status in FAILED and records.terms(record.terms).task.restartable
                if record.submitted == batch[record.instance].submitted and (
                    may_resume or record.status not in FINISHED
                ):
                    del batch[record.instance]
            dead += batch.values()
    for holder in dead:
        free(connection, holder)


def enrol(connection: Connection, holder: Holder) -> Holder:
    """With an instance of 0, as an online run. An earlier attempt's holdings become this one's."""
    row = holder._asdict()
    if not holder.instance:
        row |= {"instance": None, "submitted": time.time()}
        number = connection.execute(insert(runs).returning(runs.c.id), row).scalar_one()
        connection.execute(update(runs).where(runs.c.id == number), {"instance": -number})
        return holder._replace(instance=-number)
    earlier = connection.execute(select(runs).filter_by(instance=holder.instance)).first()
    if earlier is None:
        connection.execute(insert(runs), row)
        return holder
    if earlier.ticket > holder.ticket or earlier.submitted != holder.submitted:
        raise Error(f"another run has taken over as request {holder.instance}")
    connection.execute(
        update(runs).filter_by(instance=holder.instance), {"ticket": holder.ticket, "worker": holder.worker}
    )
    return holder._replace(outcome=earlier.outcome)


def allocate(connection: Connection, holder: Holder, tables: Tables) -> dict[str, tuple[int, str]]:
    """For each table, the number and the name of its copy. It has a copy of every table, or of none."""
    held = connection.execute(select(copies).where(copies.c.name.in_(tables.first))).all()
    if own := {it.name: (it.number, it.physical) for it in held if it.instance == holder.instance}:
        return own
    taken, numbers = {(it.name, it.number) for it in held}, {}
    for name in tables.first:
        offered = tables.copies(name, online=holder.instance < 0)
        numbers[name] = next((number for number in offered if (name, number) not in taken), SHARED)
        if numbers[name] == SHARED and tables.when_busy == "abort":
            raise Busy(
                f"all {len(offered)} of its copies of {name} are in use, "
                "and it has `when_busy: abort`; see `poolmgr tables list`"
            )
    for name in tables.first:
        number = SHARED if SHARED in numbers.values() else numbers[name]
        physical = application.table_named(connection, tables.prefix + name) + str(number or "")
        if not inspect(connection).has_table(physical):
            raise Error(f"the table {physical} has not been built; run `poolmgr tables build`")
        connection.execute(
            insert(copies),
            {"instance": holder.instance, "name": name, "number": number, "physical": physical},
        )
        _clear(connection, holder.instance, number, physical)
        own[name] = number, physical
    return own


def vouch(connection: Connection, holder: Holder, outcome: str | None = None) -> None:
    """Before each commit: a run that has been replaced or freed must not write."""
    own = update(runs).filter_by(instance=holder.instance, ticket=holder.ticket)
    if not connection.execute(own, {"outcome": outcome}).rowcount:
        raise Error(
            f"the tables and claims of run {holder.instance} have been freed, or are a later attempt's"
        )


def release(connection: Connection, instance: int, only: Collection[str] | None = None) -> int:
    """Makes its rows free for others to claim, and returns how many."""
    count, tables = 0, inspect(connection).get_table_names()
    for _, table, column in connection.execute(select(claims).filter_by(instance=instance)).all():
        if table in tables and (only is None or table in only):
            reset = f"UPDATE {quoted(table)} SET {quoted(column)} = 0 WHERE {quoted(column)} = :instance"
            count += connection.execute(text(reset), {"instance": instance}).rowcount
    return count


def vacate(connection: Connection, instance: int) -> None:
    """It has done its work. Rows that it has not released stay stamped."""
    for row in connection.execute(select(copies).filter_by(instance=instance)).all():
        if inspect(connection).has_table(row.physical):
            _clear(connection, instance, row.number, row.physical)
    for table in (copies, claims, steps):
        connection.execute(delete(table).filter_by(instance=instance))


def free(connection: Connection, holder: Holder) -> int:
    """Returns how many rows that has released."""
    if not connection.execute(
        delete(runs).filter_by(instance=holder.instance, ticket=holder.ticket)
    ).rowcount:
        return 0
    count = release(connection, holder.instance)
    vacate(connection, holder.instance)
    return count


def _clear(connection: Connection, instance: int, number: int, physical: str) -> None:
    statement = f"DELETE FROM {quoted(physical)}"
    if number == SHARED:
        column = application.column_named(connection, physical, application.INSTANCE_COLUMN)
        statement += f" WHERE {quoted(column)} = :instance"
    connection.execute(text(statement), {"instance": instance})
