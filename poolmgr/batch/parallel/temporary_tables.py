"""Builds the copies of temporary tables, and lists who holds them."""

from collections.abc import Iterable, Iterator
from typing import Any

from sqlalchemy import Connection, insert, inspect, select, text

from poolmgr.batch.definitions.model.tasks import Task
from poolmgr.batch.parallel import allocations, application
from poolmgr.batch.parallel.application import INSTANCE_COLUMN, quoted
from poolmgr.errors import Error

ONLINE = "online"

_DEFINITIONS = text(
    "SELECT type, name, sql FROM sqlite_master WHERE tbl_name = :base "
    "AND type IN ('table', 'index') AND sql NOTNULL ORDER BY type DESC"
)


def plan(tasks: Iterable[Task]) -> dict[tuple[str, str], dict[int, str]]:
    """Map each table's name and database name to the process that each of its copies is for."""
    found: dict[tuple[str, str], dict[int, str]] = {}
    for task in tasks:
        for name in task.tables.first if task.tables else ():
            assert task.tables
            owners = found.setdefault((name, task.tables.prefix + name), {})
            owners |= dict.fromkeys(task.tables.copies(name, online=True), ONLINE)
            owners |= dict.fromkeys(task.tables.copies(name, online=False), task.name)
    return found


def build(connection: Connection, tasks: Iterable[Task], *, afresh: bool) -> Iterator[str]:
    """Build missing copies, and yield a line for each table. `afresh` rebuilds those that no run holds."""
    held = set(connection.execute(select(allocations.copies.c.physical)).scalars())
    present, ours = inspect(connection).get_table_names(), set(connection.scalars(select(allocations.built)))
    for (_, name), owners in plan(tasks).items():
        base = application.table_named(connection, name)
        column = application.column_named(connection, base, INSTANCE_COLUMN)
        key = inspect(connection).get_pk_constraint(base)["constrained_columns"]
        if key and column not in key:
            raise Error(f"the primary key of {base} must include {column}, since runs may have to share it")
        made = []
        for copy in (f"{base}{number}" for number in sorted(owners)):
            differs = copy in present and _columns(connection, copy) != _columns(connection, base)
            if copy in present and copy not in ours:
                if differs or connection.execute(text(f"SELECT 1 FROM {quoted(copy)} LIMIT 1")).first():
                    raise Error(
                        f"{copy} is there already, and is not an empty copy of {base}; rename or drop it"
                    )
            elif copy in present and afresh and copy in held:
                yield f"{copy} is in use, and was left as it is"
            elif copy not in present or afresh:
                connection.execute(text(f"DROP TABLE IF EXISTS {quoted(copy)}"))
                _copy(connection, base, copy)
                made.append(copy)
            elif differs:
                raise Error(f"{copy} has other columns than {base}; use --afresh")
            if copy not in ours:
                connection.execute(insert(allocations.built), {"physical": copy})
        yield f"built {', '.join(made)}" if made else f"{base} has its {len(owners)} copies already"


def occupancy(connection: Connection, tasks: Iterable[Task]) -> list[dict[str, Any]]:
    """List every copy, and every run that shares a base table or has claimed rows."""
    processes = {owner.instance: owner.process for owner in allocations.owners(connection)}
    held = connection.execute(select(allocations.copies)).all()
    present = {name.upper() for name in connection.execute(select(allocations.built)).scalars()}
    rows: list[tuple[str, int | None, str | None, str, int | None]] = []
    owners_of: dict[str, dict[int, str]] = {}
    for (name, full), owners in plan(tasks).items():
        owners_of[name] = owners
        for number in sorted(owners.keys() - {it.number for it in held if it.name == name}):
            state = "free" if f"{full}{number}".upper() in present else "not built"
            rows.append((name, number, owners[number], state, None))
    for it in held:
        owner = owners_of.get(it.name, {}).get(it.number)
        rows.append((it.name, it.number or None, owner, "held" if it.number else "shared", it.instance))
    for it in connection.execute(select(allocations.claims)):
        rows.append((it.name, None, None, "claimed", it.instance))
    rows.sort(key=lambda row: (row[0], row[1] or 0))
    keys = "table", "copy", "for", "state", "instance", "process"
    return [dict(zip(keys, (*row, processes.get(row[-1] or 0)), strict=True)) for row in rows]


def _columns(connection: Connection, table: str) -> list[tuple[str, str]]:
    return [(column["name"], repr(column["type"])) for column in inspect(connection).get_columns(table)]


def _copy(connection: Connection, base: str, copy: str) -> None:
    if connection.dialect.name == "postgresql":
        connection.execute(text(f"CREATE TABLE {quoted(copy)} (LIKE {quoted(base)} INCLUDING ALL)"))
        return
    # SQLite keeps each definition as text. All that is before its first bracket is names.
    for kind, name, sql in connection.execute(_DEFINITIONS, {"base": base}).all():
        unique = "UNIQUE " * sql.startswith("CREATE UNIQUE")
        head = "TABLE" if kind == "table" else f"{unique}INDEX {quoted(f'{name}_{copy}')} ON"
        connection.execute(text(f"CREATE {head} {quoted(copy)} " + sql[sql.index("(") :].replace(":", r"\:")))
