"""`poolmgr.enqueue` stores a durable message inside the application's own transaction."""

import contextlib
import sqlite3
import sys
import time
from typing import Any

from sqlalchemy import Connection

from poolmgr.client.call import Call, RouteValue
from poolmgr.client.services import Service
from poolmgr.errors import Error
from poolmgr.messages.schema import (
    NO_DOMAIN,
    ROW_SIZE,
    SCHEMA,
    State,
    domains,
    messages,
    metadata,
    pack_options,
)
from poolmgr.server.api import registry
from poolmgr.store.sqlite import notify_listeners

_COLUMNS = "domain, service, state, attempts, claims, size, priority, key, options, payload, created, due"


def enqueue(
    connection: Any,
    service: Service,
    data: Any = None,
    *,
    priority: int | None = None,
    route: RouteValue = None,
    delay: float | None = None,
    key: str | None = None,
    domain: str | None = None,
) -> int:
    """Store a message for a service as `Client.send` does, and return its number. The caller commits.

    `connection` is to the domain's DATABASE: that of sqlite3, psycopg or Django, or a Connection or Session
    of SQLAlchemy. `domain` is the DOMAINID, which is needed only if several domains share the database.
    """
    call = Call.one_way(service, data, priority, route, delay, key)
    if call.reply is not None:
        call.result()
    sql, name, unique = _Sql(_driver_of(connection)), call.header["service"], key and key.encode()
    sql.require_tables()
    owner = _choose_domain(dict(sql.run(f"SELECT domain, is_full FROM {domains.name}")), domain)
    options = pack_options(
        route, {it: call.header[it] for it in ("root", "traceparent") if it in call.header}
    )
    values = owner, name, str(State.NEW), 0, 0, len(call.payload) + ROW_SIZE, priority, unique, options
    insert = (
        f"INSERT INTO {messages.name} ({_COLUMNS}) VALUES ({'?, ' * 10}{sql.clock}, {sql.clock} + ?) "
        "ON CONFLICT DO NOTHING RETURNING number"
    )
    same = f"SELECT number FROM {messages.name} WHERE domain = ? AND service = ? AND key = ?"
    while not (
        rows := sql.run(insert, *values, bytes(call.payload), float(delay or 0))
        or sql.run(same, owner, name, unique)
    ):
        pass  # the message that had the key has just been deleted
    sql.notify()
    return int(rows[0][0])


def _choose_domain(is_full: dict[str, bool], given: str | None) -> str:
    own = registry.spawn.domain if registry.spawn else None
    name = given or (own if own in is_full else None)
    if name is None and len(is_full) > 1:
        raise Error(f"several domains use this database; give domain= one of {', '.join(sorted(is_full))}")
    name = name or next(iter(is_full), NO_DOMAIN)
    if is_full.get(name):
        raise Error(
            f"the durable messages of {name} have used up MAXMESSAGEBYTES; delete dead ones, or raise it"
        )
    return name


def _driver_of(connection: Any) -> Any:
    """Return the driver's own connection, with the transaction of any library that wraps it begun."""
    orm = sys.modules.get("sqlalchemy.orm")
    if orm and isinstance(connection, orm.Session | orm.scoped_session):
        connection = connection.connection()
    if isinstance(connection, Connection):
        if not connection.in_transaction():
            connection.begin()
        connection = connection.connection.driver_connection
    elif hasattr(connection, "ensure_connection"):  # Django's
        connection.ensure_connection()
        connection = connection.connection
    kinds = [getattr(sys.modules.get("psycopg"), "Connection", None), sqlite3.Connection]
    if not isinstance(connection, tuple(filter(None, kinds))):
        wanted = "a connection of sqlite3, psycopg or Django, or a Connection or Session of SQLAlchemy"
        raise TypeError(f"enqueue needs {wanted}, and none that is async; not {type(connection).__name__}")
    return connection


class _Sql:
    """Runs statements on the driver's connection, whatever kind of rows the application has asked it for."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._is_sqlite = isinstance(connection, sqlite3.Connection)
        self.clock = repr(time.time()) if self._is_sqlite else "extract(epoch FROM clock_timestamp())"

    def run(self, statement: str, *values: object) -> list[Any]:
        with contextlib.closing(self._connection.cursor()) as cursor:
            if self._is_sqlite:
                cursor.row_factory = None
            else:
                cursor.row_factory = sys.modules["psycopg"].rows.tuple_row
            cursor.execute(statement if self._is_sqlite else statement.replace("?", "%s"), values)
            return cursor.fetchall() if cursor.description else []

    def require_tables(self) -> None:
        """Create the tables if no domain has yet. A migration cannot run in another's transaction."""
        if not self._has_tables():
            if not self._is_sqlite:
                self.run(f"SELECT pg_advisory_xact_lock({SCHEMA.lock_key})")
            if not self._has_tables():
                self._create_tables()
        found = int((self.run(f"SELECT version_num FROM {SCHEMA.version_table}") or [[0]])[0][0])
        if found != SCHEMA.version:
            remedy = "upgrade poolmgr here" if found > SCHEMA.version else "boot or upgrade the domain first"
            raise Error(
                f"the tables of durable messages have version {found}, not {SCHEMA.version}; {remedy}"
            )

    def notify(self) -> None:
        """PostgreSQL notifies at the commit. On SQLite, the system server wakes now and waits for it."""
        if self._is_sqlite:
            notify_listeners(self.run("PRAGMA database_list")[0][2], SCHEMA)
        else:
            self.run(f"NOTIFY {SCHEMA.name}")

    def _has_tables(self) -> bool:
        if self._is_sqlite:
            return bool(self.run("SELECT 1 FROM sqlite_master WHERE name = ?", SCHEMA.version_table))
        query = "SELECT 1 FROM pg_tables WHERE tablename = ? AND schemaname = ANY(current_schemas(false))"
        return bool(self.run(query, SCHEMA.version_table))

    def _create_tables(self) -> None:
        from sqlalchemy.dialects import postgresql, sqlite
        from sqlalchemy.schema import CreateIndex, CreateTable

        dialect = (sqlite if self._is_sqlite else postgresql).dialect()
        # Without a transaction, SQLite's driver would commit each statement, and then not the version.
        is_alone = self._is_sqlite and not self._connection.in_transaction
        if is_alone:
            self.run("BEGIN IMMEDIATE")
        if not self._has_tables():
            for table in metadata.sorted_tables:
                self.run(str(CreateTable(table).compile(dialect=dialect)))
                for index in table.indexes:
                    self.run(str(CreateIndex(index).compile(dialect=dialect)))
            self.run(f"CREATE TABLE {SCHEMA.version_table} (version_num VARCHAR(32) NOT NULL PRIMARY KEY)")
            self.run(f"INSERT INTO {SCHEMA.version_table} VALUES (?)", str(SCHEMA.version))
        if is_alone:
            self.run("COMMIT")
