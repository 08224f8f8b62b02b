"""Connections and transactions.

Every decision is made in `locked_transaction`
, one at a time across all hosts. Outside it, a runner changes its own
request by single statements. So a decision moves a request only from the status that it saw.
"""

import contextlib
import errno
import math
import os
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from sqlalchemy import Connection, Executable, Result, Row, column, inspect, select, table
from sqlalchemy.exc import DBAPIError

from poolmgr.backoff import backoff
from poolmgr.batch.rules.admission_key import AdmissionKey
from poolmgr.batch.store import schema
from poolmgr.errors import Error
from poolmgr.store.backend import Backend, DatabaseRefused, Subscription, Unavailable
from poolmgr.store.escaping import escape_all_text

T = TypeVar("T")

_LONGEST_PAUSE = 2.0
_REFUSAL_PATIENCE = 5.0  # seconds, which is enough for a script that revokes a privilege and grants it again
_PERMANENT_ERRNOS = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOENT, errno.ENOTDIR, errno.EISDIR)
_SQLITE = "sqlite:///"
_VERSION: Executable = select(table(schema.VERSION_TABLE, column("version_num")))
_open: weakref.WeakSet["Database"] = weakref.WeakSet()


class Transaction:
    def __init__(self, database: "Database", connection: Connection, now: float) -> None:
        self.database = database
        self.execute = connection.execute
        self.now = now
        self.news = False  # agents and waiters should look again


class Database:
    """It connects when it is first used.

    `durable=False` is for an agent, whose decisions are made again if a crash loses them: they reach the disk
    no later than any durable commit that follows from them. `check` tests a connection before each use.
    """

    def __init__(self, url: str, *, durable: bool = True, check: bool = False) -> None:
        self.backend = _backend(url, durable, check)
        escape_all_text(self.backend.engine)
        self.terms: dict[int, AdmissionKey] = {}
        self._current = self.has_answered = False
        _open.add(self)

    @contextlib.contextmanager
    def locked_transaction(self) -> Iterator[Transaction]:
        with self._connection() as connection:
            with self.backend.turn(), _ended(connection):
                transaction = Transaction(self, connection, self.backend.begin(connection))
                yield transaction
            if transaction.news:
                self._ring(connection)

    @contextlib.contextmanager
    def reading(self) -> Iterator[Transaction]:
        with self._connection() as connection, _ended(connection):
            yield Transaction(self, connection, self.backend.snapshot(connection))

    def change(
        self, statement: Executable, values: Mapping[str, Any], *, news: bool = False
    ) -> Row[Any] | None:
        """One statement by itself. Gives the row that it returns, if any."""
        with self._connection() as connection:
            with self.backend.turn():
                rows = connection.execute(statement, values).all()
            if news:
                self._ring(connection)
        return rows[0] if rows else None

    def listen(self) -> Subscription:
        with self._explained():
            return self.backend.listen()

    def close(self) -> None:
        self.backend.engine.dispose()

    def _ring(self, connection: Connection) -> None:
        with contextlib.suppress(DBAPIError):  # the change is made, and listeners poll too
            self.backend.ring(connection)

    @contextlib.contextmanager
    def _connection(self) -> Iterator[Connection]:
        with self._explained(), self.backend.engine.connect() as connection:
            if not self._current:
                self._migrate(connection)
            yield connection

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (DBAPIError, OSError) as error:
            self._current = False
            if isinstance(error, OSError):
                cause, permanent = error.strerror, error.errno in _PERMANENT_ERRNOS
            else:
                cause = str(error.orig).strip().partition("\n")[0]
                permanent = self.backend.is_permanent(error.orig)
            kind = DatabaseRefused if permanent else Unavailable
            raise kind(f"cannot use the database {self.backend.name}: {cause}") from None

    def _migrate(self, connection: Connection) -> None:
        if self._version(connection) < schema.VERSION:
            from poolmgr.batch.store.migrations import upgrade

            with self.backend.turn(), _ended(connection):
                self.backend.begin(connection)
                if self._version(connection) < schema.VERSION:
                    upgrade(connection)
        self._current = self.has_answered = True

    def _version(self, connection: Connection) -> int:
        if not inspect(connection).has_table(schema.VERSION_TABLE):
            return 0
        return self.check_version(connection.execute)

    def check_version(self, execute: Callable[[Executable], Result[Any]]) -> int:
        found = int(execute(_VERSION).scalar() or 0)
        if found > schema.VERSION:
            raise Error(
                f"the database {self.backend.name} has schema version {found}, and this poolmgr knows only "
                f"up to {schema.VERSION}; upgrade poolmgr"
            )
        return found


def retry_while_unavailable(action: Callable[[], T]) -> T:
    """Wait out an outage, so that no run fails or loses its result to it. A lasting refusal is raised."""
    failures, deadline = 0, math.inf
    while True:
        try:
            return action()
        except DatabaseRefused as error:
            deadline = min(deadline, time.monotonic() + _REFUSAL_PATIENCE)
            if time.monotonic() >= deadline:
                print(f"{error}; giving up, since waiting cannot cure that", flush=True)
                raise
        except Unavailable as error:
            deadline = math.inf
            if not failures:
                print(f"{error}; trying again until it answers", flush=True)
        failures += 1
        time.sleep(backoff(failures, 0.02, _LONGEST_PAUSE))


@contextlib.contextmanager
def _ended(connection: Connection) -> Iterator[None]:
    try:
        yield
        connection.exec_driver_sql("COMMIT")
    except BaseException:
        connection.invalidate()  # which rolls back, whatever state it was left in
        raise


def _backend(url: str, durable: bool, check: bool) -> Backend:
    if url.startswith(_SQLITE):
        from poolmgr.store.sqlite import Sqlite

        return Sqlite(url.removeprefix(_SQLITE), durable=durable)
    try:
        from poolmgr.store.postgresql import Postgresql
    except ImportError:
        raise Error('PostgreSQL needs its driver: install poolmgr with `pip install ".[postgres]"`') from None
    return Postgresql(url, durable=durable, check=check)


def _disconnect(*, close: bool) -> None:
    for database in list(_open):
        database.backend.engine.dispose(close)


# SQLite's locks do not survive a fork, even in connections that the child opens for itself.
os.register_at_fork(before=lambda: _disconnect(close=True), after_in_child=lambda: _disconnect(close=False))
