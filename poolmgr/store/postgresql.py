"""PostgreSQL, for several hosts. Decisions take turns by an advisory lock, which is how limits span them."""

import contextlib
import re
from typing import Any

import psycopg
from sqlalchemy import Connection, Engine, Insert, Table, create_engine, event, make_url, select, text
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.exc import DBAPIError

from poolmgr.store.backend import Clock, Unavailable
from poolmgr.store.escaping import set_codec

_LOCK = int.from_bytes(b"poolmgr")
_NOW = select(Clock())
_NOW_LOCKED = _NOW.select_from(text(f"pg_advisory_xact_lock({_LOCK})"))
# The server drops a client that is frozen while it holds the lock.
_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '5s'"
_DEFAULTS = {
    "client_encoding": "utf8",  # or the driver gives bytes for the text of an SQL_ASCII database
    "connect_timeout": "10",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "tcp_user_timeout": "30000",
}
# Python's names for PostgreSQL's encodings, where they differ. SQL_ASCII stores whatever bytes it is given.
_CODECS = {"SQL_ASCII": "utf-8", "KOI8R": "koi8-r", "KOI8U": "koi8-u", "EUC_TW": "ascii"}
# The SQLSTATEs for connections, transactions, conflicts, resources, locks, shutdowns and I/O.
_TEMPORARY = ("08", "25", "26", "40", "53", "55006", "55P03", "57", "58")
# A failure to connect has no SQLSTATE.
_LOGIN_REFUSED = re.compile(
    "authentication failed|no password supplied|pg_hba.conf|does not exist|permission denied for"
    "|not permitted to log in"
)


def new_engine(address: str, **options: Any) -> Engine:
    url = make_url(address)
    url = url.set(drivername="postgresql+psycopg", query=_DEFAULTS | dict(url.query))
    engine = create_engine(url, hide_parameters=True, **options)

    @event.listens_for(engine, "connect")
    def note_encoding(driver: psycopg.Connection[Any], _: object) -> None:
        name = driver.info.parameter_status("server_encoding") or "UTF8"
        set_codec(engine, _CODECS.get(name, name.replace("WIN", "cp")))

    return engine


class Postgresql:
    shared = True

    def __init__(self, address: str, *, durable: bool, check: bool) -> None:
        self.name = make_url(address).set(query={}).render_as_string()
        self._begin = _BEGIN + "; SET LOCAL synchronous_commit = off" * (not durable)
        self.engine = new_engine(
            address,
            isolation_level="AUTOCOMMIT",
            pool_reset_on_return=None,
            pool_pre_ping=check,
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

    def is_permanent(self, error: BaseException | None) -> bool:
        if isinstance(error, psycopg.errors.ReadOnlySqlTransaction):
            return self._stays_read_only()
        if state := getattr(error, "sqlstate", None):
            return not state.startswith(_TEMPORARY)
        if isinstance(error, psycopg.OperationalError | psycopg.InterfaceError):
            return bool(_LOGIN_REFUSED.search(str(error)))
        return True

    def _stays_read_only(self) -> bool:
        """A standby may be promoted, or its address may pass to the primary. So it connects afresh."""
        self.engine.dispose()
        with contextlib.suppress(DBAPIError), self.engine.connect() as connection:
            connection.detach()
            return not connection.exec_driver_sql("SELECT pg_is_in_recovery()").scalar()
        return False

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
