"""Connects to the application's database, and finds its tables."""

import functools
import os
import re
import sqlite3
import zlib
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, func, inspect, select
from sqlalchemy.exc import DBAPIError

from poolmgr.batch.definitions.model.storage import StorageConfig
from poolmgr.errors import Error
from poolmgr.store.sqlite import check_sqlite_version
from ubb.diagnostics import brief, suggest

INSTANCE_COLUMN = "process_instance"

_SQLITE = "sqlite:///"
_BUSY_TIMEOUT = 600.0  # seconds for which a writer waits its turn on SQLite
_LOCK = int.from_bytes(b"poolapp")
_READS = re.compile(
    r"(?:\s|--.*+|/\*(?s:.*?)\*/)*+(?:SELECT|PRAGMA|WITH(?!(?s:.*)\b(?:INSERT|UPDATE|DELETE|REPLACE)\s))\b",
    re.IGNORECASE,
)
# With keepalives, the server frees the locks of a host that has died.
_KEEPALIVE = "SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 3"


def connect(storage: StorageConfig) -> Connection:
    if not storage.application:
        raise Error(f"{storage.file} has no `application_database`")
    engine = _engine(storage.application, os.getpid())
    try:
        return engine.connect()
    except DBAPIError as error:
        name, cause = engine.url.set(query={}).render_as_string(), str(error.orig).strip().partition("\n")[0]
        raise Error(f"cannot use the application's database {name}: {cause}") from None


def lock(connection: Connection) -> None:
    """Take the lock on allocations, until the transaction ends."""
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '30s'")
        connection.execute(select(func.pg_advisory_xact_lock(_LOCK)))
    else:
        connection.exec_driver_sql("VALUES (0)")  # whatever is not a SELECT takes the write lock


def quoted(name: str) -> str:
    """Quote a name for a statement that is run as `text`."""
    return '"' + name.replace('"', '""').replace(":", r"\:") + '"'


def table_named(connection: Connection, name: str) -> str:
    return _spelling(name, inspect(connection).get_table_names(), "the application's database has no table")


def column_named(connection: Connection, table: str, name: str) -> str:
    names = [column["name"] for column in inspect(connection).get_columns(table)]
    return _spelling(name, names, f"the table {table} has no column")


def _spelling(name: str, names: list[str], problem: str) -> str:
    """Return a name as the database spells it, since it folds the case of unquoted names."""
    if found := name if name in names else next((it for it in names if it.upper() == name.upper()), None):
        return found
    raise Error(f"{problem} {brief(name)}; {suggest(name, names, 'create it, or correct the name')}")


@functools.cache
def _engine(url: str, _: int) -> Engine:
    """Return the engine for a URL and a pid. No connection may cross a fork."""
    if not url.startswith(_SQLITE):
        from poolmgr.store.postgresql import new_engine

        engine = new_engine(url, pool_pre_ping=True, max_overflow=-1)
        event.listen(engine, "connect", lambda driver, _: (driver.execute(_KEEPALIVE), driver.commit()))
        return engine
    check_sqlite_version()
    path = url.removeprefix(_SQLITE)
    address = URL.create("sqlite", database=path)
    engine = create_engine(address, creator=lambda: _open(path), hide_parameters=True, max_overflow=-1)
    event.listen(engine, "before_cursor_execute", _begin_at_first_write)
    return engine


def _open(path: str) -> sqlite3.Connection:
    connection = sqlite3.connect(path, timeout=_BUSY_TIMEOUT, isolation_level=None, check_same_thread=False)
    connection.create_function("hashtext", 1, lambda text: zlib.crc32(text.encode()), deterministic=True)
    return connection


def _begin_at_first_write(_: Connection, cursor: sqlite3.Cursor, statement: str, *__: Any) -> None:
    """Lock SQLite at the first write, so that a reader blocks nobody and a writer waits its turn."""
    if not cursor.connection.in_transaction and not _READS.match(statement):
        cursor.execute("BEGIN IMMEDIATE")
