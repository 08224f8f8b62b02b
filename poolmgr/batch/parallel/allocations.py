"""What each run holds. It is kept in the application's database, so that it commits with the run's own work.

Users' databases have these tables: a change here must raise VERSION, and upgrade them.
"""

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
    delete,
    insert,
    inspect,
    select,
    text,
    update,
)

from poolmgr.batch.definitions.model.tasks import Tables
from poolmgr.batch.parallel import application
from poolmgr.batch.parallel.application import quoted
from poolmgr.errors import Error
from poolmgr.store.escaping import EscapedText

VERSION = 1
SHARED = 0  # the number of the base table

metadata = MetaData()
runs = Table(
    "poolmgr_runs",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("instance", BigInteger, unique=True),  # an online run's is minus its id
    Column("submitted", Double, nullable=False),  # an instance can be used again, after a restore from backup
    Column("scheduler", EscapedText, nullable=False),
    Column("ticket", Integer, nullable=False),
    Column("process", EscapedText, nullable=False),
    Column("worker", EscapedText, nullable=False),
    Column("outcome", EscapedText),  # once it has succeeded, in case the scheduler has not heard
    sqlite_autoincrement=True,
)


def _held(name: str, *columns: Column[Any]) -> Table:
    keys = (
        Column("instance", BigInteger, primary_key=True, autoincrement=False),
        Column("name", EscapedText, primary_key=True),
    )
    return Table(name, metadata, *keys, *columns)


copies = _held(
    "poolmgr_copies",
    Column("number", Integer, nullable=False),
    Column("physical", EscapedText, nullable=False),
)
claims = _held("poolmgr_claims", Column("column_name", EscapedText, primary_key=True))
steps = _held("poolmgr_steps", Column("result", EscapedText, nullable=False))
# Only these copies are ever emptied.
built = Table("poolmgr_built", metadata, Column("physical", EscapedText, primary_key=True))
version = Table("poolmgr_application", metadata, Column("version", Integer, primary_key=True))


class Owner(NamedTuple):
    instance: int
    submitted: float
    ticket: int
    process: str
    worker: str
    scheduler: str = ""
    outcome: str | None = None


class AllocationError(Error):
    """The run cannot begin, through no fault of its code."""


def prepare(connection: Connection) -> None:
    if not inspect(connection).has_table(version.name):
        application.take_turn(connection)
        if not inspect(connection).has_table(version.name):
            metadata.create_all(connection)
            connection.execute(insert(version), {"version": VERSION})
        connection.commit()
    if connection.execute(select(version)).scalar_one() > VERSION:
        raise Error("a newer poolmgr has used the application's database; upgrade this one")


def holders(connection: Connection) -> list[Owner]:
    return [Owner(*row) for row in connection.execute(select(*runs.c[Owner._fields]).order_by(runs.c.id))]


def enrol(connection: Connection, holder: Owner) -> Owner:
    """With an instance of 0, as an online run. An earlier attempt's holdings become this one's."""
    row = holder._asdict()
    if not holder.instance:
        row |= {"instance": None, "submitted": time.time()}
        number = connection.execute(insert(runs).returning(runs.c.id), row).scalar_one()
        connection.execute(update(runs).where(runs.c.id == number), {"instance": -number})
        return holder._replace(instance=-number)
    earlier = connection.execute(select(runs).filter_by(instance=holder.instance)).first()
    foreign = earlier and (earlier.scheduler, earlier.submitted) != (holder.scheduler, holder.submitted)
    if earlier is None or (foreign and earlier.outcome):
        connection.execute(delete(runs).filter_by(instance=holder.instance))
        connection.execute(insert(runs), row)
        return holder
    if foreign:
        fix = f"if that is over, use `poolmgr tables free {holder.instance}`"
        raise AllocationError(
            f"request {holder.instance} of another scheduler has holdings in this database; {fix}"
        )
    if earlier.ticket > holder.ticket:
        raise AllocationError(f"a later attempt has taken over request {holder.instance}")
    connection.execute(
        update(runs).filter_by(instance=holder.instance), {"ticket": holder.ticket, "worker": holder.worker}
    )
    return holder._replace(outcome=earlier.outcome)


def allocate(connection: Connection, holder: Owner, tables: Tables) -> dict[str, tuple[int, str]]:
    """For each table, the number and the name of its copy. It has a copy of every table, or of none."""
    held = connection.execute(select(copies).where(copies.c.name.in_(tables.first))).all()
    if own := {it.name: (it.number, it.physical) for it in held if it.instance == holder.instance}:
        return own
    taken, numbers = {(it.name, it.number) for it in held}, {}
    for name in tables.first:
        offered = tables.copies(name, online=holder.instance < 0)
        numbers[name] = next((number for number in offered if (name, number) not in taken), SHARED)
        if numbers[name] == SHARED and tables.when_busy == "abort":
            raise AllocationError(
                f"all {len(offered)} of its copies of {name} are in use, "
                "and it has `when_busy: abort`; see `poolmgr tables list`"
            )
    for name in tables.first:
        number = SHARED if SHARED in numbers.values() else numbers[name]
        physical = application.table_named(connection, tables.prefix + name) + str(number or "")
        if number and not connection.execute(select(built).filter_by(physical=physical)).first():
            raise AllocationError(f"the table {physical} has not been built; run `poolmgr tables build`")
        connection.execute(
            insert(copies),
            {"instance": holder.instance, "name": name, "number": number, "physical": physical},
        )
        _clear(connection, holder.instance, number, physical)
        own[name] = number, physical
    return own


def vouch(connection: Connection, holder: Owner, outcome: str | None = None) -> None:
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
        present = table in tables and column in (it["name"] for it in inspect(connection).get_columns(table))
        if present and (only is None or table in only):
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


def free(connection: Connection, holder: Owner) -> int:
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
