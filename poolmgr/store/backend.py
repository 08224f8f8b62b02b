"""What differs between the databases: how writers take turns, the clock, and how waiters are woken."""

from contextlib import AbstractContextManager
from typing import Any, Protocol

from sqlalchemy import Connection, Double, Engine, Insert, Table
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

from poolmgr.errors import Error


class Unavailable(Error):
    """The database could not do it now. If a change was being committed, it may have been made."""


class DatabaseRefused(Unavailable):
    """The database will refuse it again, until someone changes the data, a privilege or a setting."""


class Clock(FunctionElement[float]):
    """The database's time."""

    type = Double()
    inherit_cache = True


@compiles(Clock, "postgresql")
def _postgresql_clock(*_: Any, **__: Any) -> str:
    return "CAST(extract(epoch FROM clock_timestamp()) AS double precision)"


@compiles(Clock, "sqlite")
def _sqlite_clock(*_: Any, **__: Any) -> str:
    return "clock()"


class Subscription(Protocol):
    """Its descriptor becomes readable after a change. That is only a hint: a listener must poll as well."""

    def fileno(self) -> int: ...

    def clear(self) -> None:
        """Raises Unavailable if it will ring no more."""

    def close(self) -> None: ...


class Backend(Protocol):
    name: str  # fit to be shown
    shared: bool  # among hosts
    engine: Engine  # in autocommit

    def turn(self) -> AbstractContextManager[object]:
        """Surrounds every write."""

    def begin(self, connection: Connection) -> float:
        """Start a transaction that excludes all others started this way. Returns the time."""

    def snapshot(self, connection: Connection) -> float:
        """Start a transaction that only reads. Returns the time."""

    def insert_new(self, table: Table) -> Insert:
        """It does nothing if the key is taken."""

    def is_permanent(self, error: BaseException | None) -> bool:
        """Whether waiting cannot cure this error of the driver."""

    def ring(self, connection: Connection) -> None: ...

    def listen(self) -> Subscription: ...
