"""Each run's tables, claims and steps. They are in the application's database, to commit with its work.

Users' databases have these tables: a change here must raise VERSION, and upgrade them.
"""

import time
from collections.abc import Collection
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy import Column, Connection, Table, delete, insert, inspect, select, text, update

from poolmgr.batch.definitions.model.tasks import Tables
from poolmgr.batch.parallel import application
from poolmgr.batch.parallel.application import quoted
from poolmgr.errors import Error
from poolmgr.store.escaping import EscapedText

VERSION = 1
SHARED = 0  # the number of the base table

metadata = sa.MetaData()
runs = Table(
    "poolmgr_runs",
    metadata,
    Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
    Column("instance", sa.BigInteger, unique=True),  # an online run's is minus its id
    # An instance can be used again after a restore from backup, so this time tells the two apart.
    Column("submitted", sa.Double, nullable=False),
    Column("scheduler", EscapedText, nullable=False),
    Column("ticket", sa.Integer, nullable=False),
    Column("process", EscapedText, nullable=False),
    Column("worker", EscapedText, nullable=False),
    Column("outcome", EscapedText),  # a committed success, in case the scheduler has not recorded it
    sqlite_autoincrement=True,
)


def _allocation_table(name: str, *columns: Column[Any]) -> Table:
    keys = (
        Column("instance", sa.BigInteger, primary_key=True, autoincrement=False),
        Column("name", EscapedText, primary_key=True),
    )
    return Table(name, metadata, *keys, *columns)


copies = _allocation_table(
    "poolmgr_copies",
    Column("number", sa.Integer, nullable=False),
    Column("physical", EscapedText, nullable=False),
)
claims = _allocation_table("poolmgr_claims", Column("column_name", EscapedText, primary_key=True))
steps = _allocation_table("poolmgr_steps", Column("result", EscapedText, nullable=False))
# Only these copies are ever emptied.
built = Table("poolmgr_built", metadata, Column("physical", EscapedText, primary_key=True))
version = Table("poolmgr_application", metadata, Column("version", sa.Integer, primary_key=True))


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
        application.lock(connection)
        if not inspect(connection).has_table(version.name):
            metadata.create_all(connection)
            connection.execute(insert(version), {"version": VERSION})
        connection.commit()
    if connection.execute(select(version)).scalar_one() > VERSION:
        raise Error("a newer poolmgr has used the application's database; upgrade this one")


def owners(connection: Connection) -> list[Owner]:
    return [Owner(*row) for row in connection.execute(select(*runs.c[Owner._fields]).order_by(runs.c.id))]


def register(connection: Connection, owner: Owner) -> Owner:
    """Register a run, which takes over an earlier attempt's allocations. Instance 0 means an online run."""
    row = owner._asdict()
    if not owner.instance:
        row |= {"instance": None, "submitted": time.time()}
        number = connection.execute(insert(runs).returning(runs.c.id), row).scalar_one()
        connection.execute(update(runs).where(runs.c.id == number), {"instance": -number})
        return owner._replace(instance=-number)
    earlier = connection.execute(select(runs).filter_by(instance=owner.instance)).first()
    foreign = earlier and (earlier.scheduler, earlier.submitted) != (owner.scheduler, owner.submitted)
    if earlier is None or (foreign and earlier.outcome):
        connection.execute(delete(runs).filter_by(instance=owner.instance))
        connection.execute(insert(runs), row)
        return owner
    if foreign:
        problem = f"request {owner.instance} of another scheduler has allocations in this database"
        raise AllocationError(f"{problem}; if that is over, use `poolmgr tables free {owner.instance}`")
    if earlier.ticket > owner.ticket:
        raise AllocationError(f"a later attempt has taken over request {owner.instance}")
    own = update(runs).filter_by(instance=owner.instance)
    connection.execute(own, {"ticket": owner.ticket, "worker": owner.worker})
    return owner._replace(outcome=earlier.outcome)


def allocate(connection: Connection, owner: Owner, tables: Tables) -> dict[str, tuple[int, str]]:
    """Return the number and name of the run's copy of each table. It gets a copy of all, or of none."""
    held = connection.execute(select(copies).where(copies.c.name.in_(tables.first))).all()
    if own := {it.name: (it.number, it.physical) for it in held if it.instance == owner.instance}:
        return own
    taken, numbers = {(it.name, it.number) for it in held}, {}
    for name in tables.first:
        offered = tables.copies(name, online=owner.instance < 0)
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
        row = {"instance": owner.instance, "name": name, "number": number, "physical": physical}
        connection.execute(insert(copies), row)
        _clear(connection, owner.instance, number, physical)
        own[name] = number, physical
    return own


def check_fence(connection: Connection, owner: Owner, outcome: str | None = None) -> None:
    """Raise if the run has been replaced or freed, since it must then not commit."""
    own = update(runs).filter_by(instance=owner.instance, ticket=owner.ticket)
    if not connection.execute(own, {"outcome": outcome}).rowcount:
        raise Error(
            f"the tables and claims of run {owner.instance} have been freed, or are a later attempt's"
        )


def release(connection: Connection, instance: int, only: Collection[str] | None = None) -> int:
    """Let others claim a run's rows, and return how many there were."""
    count, tables = 0, inspect(connection).get_table_names()
    for _, table, column in connection.execute(select(claims).filter_by(instance=instance)).all():
        present = table in tables and column in (it["name"] for it in inspect(connection).get_columns(table))
        if present and (only is None or table in only):
            reset = f"UPDATE {quoted(table)} SET {quoted(column)} = 0 WHERE {quoted(column)} = :instance"
            count += connection.execute(text(reset), {"instance": instance}).rowcount
    return count


def release_all(connection: Connection, instance: int) -> None:
    """Empty a run's copies and forget its allocations. Rows that it has not released stay stamped."""
    for row in connection.execute(select(copies).filter_by(instance=instance)).all():
        if inspect(connection).has_table(row.physical):
            _clear(connection, instance, row.number, row.physical)
    for table in (copies, claims, steps):
        connection.execute(delete(table).filter_by(instance=instance))


def free(connection: Connection, owner: Owner) -> int:
    """Take back all that a run holds, and return how many rows that has released."""
    if not connection.execute(delete(runs).filter_by(instance=owner.instance, ticket=owner.ticket)).rowcount:
        return 0
    count = release(connection, owner.instance)
    release_all(connection, owner.instance)
    return count


def _clear(connection: Connection, instance: int, number: int, physical: str) -> None:
    statement = f"DELETE FROM {quoted(physical)}"
    if number == SHARED:
        column = application.column_named(connection, physical, application.INSTANCE_COLUMN)
        statement += f" WHERE {quoted(column)} = :instance"
    connection.execute(text(statement), {"instance": instance})
