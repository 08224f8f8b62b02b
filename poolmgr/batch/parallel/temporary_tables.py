"""Making the copies of temporary tables, and seeing who has them."""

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
    """For each table, by its name and its name in the database, whom each copy is for."""
    found: dict[tuple[str, str], dict[int, str]] = {}
    for task in tasks:
        for name in task.tables.first if task.tables else ():
            assert task.tables
            owners = found.setdefault((name, task.tables.prefix + name), {})
            owners |= dict.fromkeys(task.tables.copies(name, online=True), ONLINE)
            owners |= dict.fromkeys(task.tables.copies(name, online=False), task.name)
    return found


def build(connection: Connection, tasks: Iterable[Task], *, afresh: bool) -> Iterator[str]:
    """Yields what it has done. With `afresh`, it drops each copy first, unless a run holds it."""
    held = set(connection.execute(select(allocations.copies.c.physical)).scalars())
    present, ours = (
        inspect(connection).get_table_names(),
        set(connection.execute(select(allocations.built)).scalars()),
    )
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
    """Every copy, and every run that shares a base table or has claimed rows."""
    processes = {holder.instance: holder.process for holder in allocations.holders(connection)}
    held = connection.execute(select(allocations.copies)).all()
    present = {name.upper() for name in connection.execute(select(allocations.built)).scalars()}
    rows: list[tuple[str, int | None, str | None, str, int | None]] = []
    for (name, full), owners in plan(tasks).items():
        taken = {it.number for it in held if it.name == name}
        for number in sorted(owners.keys() - taken):
            rows.append(
                (
                    name,
                    number,
                    owners[number],
                    "free" if f"{full}{number}".upper() in present else "not built",
                    None,
                )
            )
    owners_of = {name: owners for (name, _), owners in plan(tasks).items()}
    rows += [
        (
            it.name,
            it.number or None,
            owners_of.get(it.name, {}).get(it.number),
            "held" if it.number else "shared",
            it.instance,
        )
        for it in held
    ]
    rows += [
        (it.name, None, None, "claimed", it.instance) for it in connection.execute(select(allocations.claims))
    ]
    return [
        {
            "table": table,
            "copy": copy,
            "for": owner,
            "state": state,
            "instance": instance,
            "process": processes.get(instance or 0),
        }
        for table, copy, owner, state, instance in sorted(rows, key=lambda row: (row[0], row[1] or 0))
    ]


def _columns(connection: Connection, table: str) -> list[tuple[str, str]]:
    return [(column["name"], repr(column["type"])) for column in inspect(connection).get_columns(table)]


def _copy(connection: Connection, base: str, copy: str) -> None:
    if connection.dialect.name == "postgresql":
        connection.execute(text(f"CREATE TABLE {quoted(copy)} (LIKE {quoted(base)} INCLUDING ALL)"))
        return
    # SQLite keeps each definition as text. All that is before its first bracket is names.
    for kind, name, sql in connection.execute(_DEFINITIONS, {"base": base}).all():
        unique = "UNIQUE " * sql.startswith("CREATE UNIQUE")
        head = (
            f"TABLE {quoted(copy)}"
            if kind == "table"
            else f"{unique}INDEX {quoted(f'{name}_{copy}')} ON {quoted(copy)}"
        )
        connection.execute(text(f"CREATE {head} " + sql[sql.index("(") :].replace(":", r"\:")))
