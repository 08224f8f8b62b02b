"""SQLite, for one host.

Writers take turns by a lock file. SQLite's own wait sleeps in long steps, and before 3.51.3 it could corrupt
a database if one process wrote while another checkpointed. Each listener has a pipe in a folder.
"""

import contextlib
import errno
import fcntl
import os
import secrets
import sqlite3
import time
from collections.abc import Iterator

from sqlalchemy import URL, Connection, Insert, Table, create_engine
from sqlalchemy.dialects.sqlite import insert

from poolmgr.errors import Error
from poolmgr.store.backend import Unavailable

_PATIENCE = 30.0
_LEAST_VERSION = (3, 35)  # for RETURNING
_TEMPORARY = (
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_PROTOCOL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_NOMEM,
)


def check_sqlite_version() -> None:
    if sqlite3.sqlite_version_info < _LEAST_VERSION:
        least, found = (".".join(map(str, it)) for it in (_LEAST_VERSION, sqlite3.sqlite_version_info))
        raise Error(
            f"the batch scheduler needs SQLite {least} or later, and this Python has {found}; "
            "use a Python with a newer SQLite, or use PostgreSQL"
        )


class Sqlite:
    shared = False

    def __init__(self, path: str, *, durable: bool) -> None:
        check_sqlite_version()
        self.name = path
        self._path = os.path.realpath(path)
        self._bells = f"{self._path}-bells"
        self._durable = durable
        self.engine = create_engine(
            URL.create("sqlite", database=self._path),
            creator=self._connect,
            isolation_level="AUTOCOMMIT",
            pool_reset_on_return=None,
            max_overflow=-1,
            hide_parameters=True,
        )

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self._path, timeout=_PATIENCE, isolation_level=None, check_same_thread=False
        )
        connection.create_function("clock", 0, time.time)
        connection.execute(f"PRAGMA synchronous={'FULL' if self._durable else 'NORMAL'}")
        connection.execute(f"PRAGMA journal_size_limit={2**26}")
        if connection.execute("PRAGMA journal_mode").fetchone() != ("wal",):
            with self.turn():
                connection.execute("PRAGMA journal_mode=WAL")
        return connection

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        lock = os.open(f"{self._path}-lock", os.O_RDONLY | os.O_CREAT, 0o666)
        try:
            self._await(lock)
            yield
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)  # a child forked meanwhile has the descriptor too
            os.close(lock)

    def _await(self, lock: int) -> None:
        began = time.monotonic()
        while True:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return
            except BlockingIOError:  # a blocking wait could not give up on a writer that is frozen
                waited = time.monotonic() - began
            if waited > _PATIENCE:
                raise Unavailable(f"another process has been writing to {self.name} for {_PATIENCE:g} s")
            time.sleep(min(0.00005 + waited / 20, 0.01))

    def begin(self, connection: Connection) -> float:
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        return time.time()

    def snapshot(self, connection: Connection) -> float:
        connection.exec_driver_sql("BEGIN")
        return time.time()

    def insert_new(self, table: Table) -> Insert:
        return insert(table).on_conflict_do_nothing()

    def is_permanent(self, error: BaseException | None) -> bool:
        return getattr(error, "sqlite_errorcode", 0) & 0xFF not in _TEMPORARY

    def ring(self, connection: Connection) -> None:
        with contextlib.suppress(OSError):
            for name in os.listdir(self._bells):
                _ring(f"{self._bells}/{name}")

    def listen(self) -> "Pipe":
        os.makedirs(self._bells, exist_ok=True)
        return Pipe(self._bells)


def _ring(path: str) -> None:
    with contextlib.suppress(OSError):
        try:
            pipe = os.open(path, os.O_WRONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
        except OSError as error:
            if error.errno == errno.ENXIO and not path.endswith(".new"):  # its listener has died
                os.unlink(path)
            raise
        try:
            os.write(pipe, b"!")
        finally:
            os.close(pipe)


class Pipe:
    def __init__(self, folder: str) -> None:
        self._path = f"{folder}/{secrets.token_hex(8)}"
        os.mkfifo(f"{self._path}.new")
        self._fd = os.open(f"{self._path}.new", os.O_RDWR | os.O_NONBLOCK)
        os.rename(f"{self._path}.new", self._path)

    def fileno(self) -> int:
        return self._fd

    def clear(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.read(self._fd, 2**16)

    def close(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._path)
        os.close(self._fd)
