"""PostgreSQL, for several hosts. Decisions take turns by an advisory lock, which is how limits span them."""

import contextlib
from typing import Any

import psycopg
from sqlalchemy import URL, Connection, Insert, Table, create_engine, make_url, select, text
from sqlalchemy.dialects.postgresql import insert

from poolmgr.batch.store.backend import Clock, Unavailable

_LOCK = int.from_bytes(b"poolmgr")
_NOW = select(Clock())
_NOW_LOCKED = _NOW.select_from(text(f"pg_advisory_xact_lock({_LOCK})"))
# The server drops a client that is frozen while it holds the lock.
_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '5s'"
_TIMEOUTS = {
    "connect_timeout": "10",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "tcp_user_timeout": "30000",
}


def with_driver(address: str) -> URL:
    url = make_url(address)
    return url.set(drivername="postgresql+psycopg", query=_TIMEOUTS | dict(url.query))


class Postgresql:
    shared = True

    def __init__(self, address: str, *, durable: bool, check: bool) -> None:
        self.name = make_url(address).set(query={}).render_as_string()
        self._begin = _BEGIN + "; SET LOCAL synchronous_commit = off" * (not durable)
        self.engine = create_engine(
            with_driver(address),
            isolation_level="AUTOCOMMIT",
            pool_reset_on_return=None,
            pool_pre_ping=check,
            hide_parameters=True,
            client_encoding="utf8",
            use_native_hstore=False,
        )

    def turn(self) -> contextlib.nullcontext[None]:
        return contextlib.nullcontext()

    def begin(self, connection: Connection) -> float:
        connection.exec_driver_sql(self._begin)
        return connection.execute(_NOW_LOCKED).scalar_one()

    def snapshot(self, connection: Connection) -> float:
        connection.exec_driver_sql("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        return connection.execute(_NOW).scalar_one()

    def insert_new(self, table: Table) -> Insert:
        return insert(table).on_conflict_do_nothing()

    def ring(self, connection: Connection) -> None:
        connection.exec_driver_sql("NOTIFY poolmgr")

    def listen(self) -> "Listener":
        return Listener(self.engine.connect())


class Listener:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        connection.exec_driver_sql("LISTEN poolmgr")
        driver: Any = connection.connection.driver_connection
        self._wire = driver.pgconn
        self._fd: int = self._wire.socket
        connection.detach()

    def fileno(self) -> int:
        return self._fd

    def clear(self) -> None:
        try:
            self._wire.consume_input()
            while self._wire.notifies():
                pass
        except psycopg.Error:
            raise Unavailable("the connection to the database was lost") from None

    def close(self) -> None:
        self._connection.invalidate()
