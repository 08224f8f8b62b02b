"""`run.db`."""

import json
import time
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from sqlalchemy import Connection, Result, event, insert, inspect, select, text

from poolmgr.batch.definitions.model.tasks import Task
from poolmgr.batch.parallel import allocations, application, metasql
from poolmgr.batch.parallel.allocations import Owner
from poolmgr.batch.parallel.application import INSTANCE_COLUMN, quoted
from poolmgr.batch.timings.stopwatch import Stopwatch
from poolmgr.errors import Error
from ubb.diagnostics import brief, suggest

Rows = Sequence[Mapping[str, Any]] | Mapping[str, Any]


class Session:
    """A run's connection to the application's database, with its temporary tables and its claims.

    What is not yet committed when the run's function returns is committed then. A failure rolls it back.
    """

    def __init__(
        self,
        connection: Connection,
        task: Task,
        holder: Owner,
        copies: Mapping[str, str],
        stopwatch: Stopwatch | None,
    ) -> None:
        self.connection = connection
        self._task, self._holder, self._copies, self._stopwatch = task, holder, copies, stopwatch
        self._step: str | None = None
        self._passed: set[str] = set()
        self._label: str | None = None
        if stopwatch:
            self._time_statements(stopwatch)

    def execute(self, sql: str, rows: Rows | None = None, /, **values: Any) -> Result[Any]:
        """Values are bound by `:name`. With a list of `rows`, it is run for each of them."""
        statement = text(self._expand(sql))
        if isinstance(rows, Mapping):
            values.update(rows)
            rows = None
        elif rows is not None and not rows:  # SQLAlchemy would run it once, without values
            statement = text("DELETE FROM poolmgr_steps WHERE 1 = 0")
        self._label = sql
        try:
            result = self.connection.execute(
                statement, [values | dict(row) for row in rows] if rows else values
            )
        finally:
            self._label = None
        return (
            result.freeze()() if result.returns_rows else result
        )  # an open cursor would keep SQLite from writing

    def table(self, name: str) -> str:
        """The name of this run's copy."""
        if name.upper() not in self._copies:
            fix = suggest(name, self._copies, "add it to `temp_tables`")
            raise Error(f"{self._task.name} has no temporary table {brief(name)}; {fix}")
        return self._copies[name.upper()]

    def claim(
        self,
        table: str,
        where: str = "1 = 1",
        values: Mapping[str, Any] | None = None,
        *,
        limit: int | None = None,
        partition_by: str | None = None,
        column: str = INSTANCE_COLUMN,
    ) -> int:
        """Stamp rows whose `column` is 0 with this run's instance, and return how many.

        With `partition_by`, only those that this partition gets by the hash of that column.
        """
        connection, task, instance = self.connection, self._task, self._holder.instance
        table = application.table_named(connection, table)
        column = application.column_named(connection, table, column)
        keys = ", ".join(map(quoted, inspect(connection).get_pk_constraint(table)["constrained_columns"]))
        if not keys:
            raise Error(f"rows of {table} cannot be claimed, since it has no primary key")
        if limit is not None and (type(limit) is not int or limit < 0):
            raise ValueError(f"a limit is a whole number from 0, not {limit!r}")
        free = f"{quoted(column)} = 0"
        wanted = f"{free} AND ({self._expand(where)}\n)"
        if partition_by is not None:
            key = quoted(application.column_named(connection, table, partition_by))
            hashed = f"hashtext(COALESCE(CAST({key} AS text), '')) & 2147483647"
            wanted += f" AND ({hashed}) % {task.partitions} = {(task.partition or 1) - 1}"
        ending = f" ORDER BY {keys}" + f" LIMIT {limit}" * (limit is not None)
        if connection.dialect.name == "postgresql":
            # A locked row may be passed over only if some other claim will come to it.
            ending += " FOR NO KEY UPDATE" + " SKIP LOCKED" * (limit is not None and partition_by is None)
        claim = {"instance": instance, "name": table, "column_name": column}
        if not connection.execute(select(allocations.claims).filter_by(**claim)).first():
            connection.execute(insert(allocations.claims), claim)
        # Materialized, or PostgreSQL might look for the rows more than once, and so pass the limit.
        found = f"SELECT {keys} FROM {quoted(table)} WHERE {wanted}{ending}"
        chosen = f"WITH chosen AS MATERIALIZED ({found}) SELECT * FROM chosen"
        statement = f"UPDATE {quoted(table)} SET {quoted(column)} = {instance} WHERE ({keys}) IN ({chosen})"
        self._label = f"claim {table}"
        try:
            return connection.execute(text(statement), dict(values or {})).rowcount
        finally:
            self._label = None

    def release(self, table: str) -> int:
        """Set this run's claimed rows back to 0, and return how many."""
        return allocations.release(
            self.connection, self._holder.instance, [application.table_named(self.connection, table)]
        )

    def once(self, name: str, function: Callable[..., Any], /, *args: Any) -> Any:
        """Call it and commit, unless an earlier attempt has. Returns its result, as JSON would keep it."""
        if self._step is not None:
            raise Error(f"the step {brief(name)} cannot be inside the step {brief(self._step)}")
        if name in self._passed:
            raise Error(
                f"this attempt has had a step {brief(name)} already; in a loop, put a number in its name"
            )
        key = {"instance": self._holder.instance, "name": name}
        if (
            result := self.connection.execute(select(allocations.steps.c.result).filter_by(**key)).scalar()
        ) is None:
            self._step = name
            try:
                with self._timed(name):
                    result = json.dumps(function(*args), default=_beyond_json)
                    self.connection.execute(insert(allocations.steps), key | {"result": result})
                    self._commit()
            except BaseException:
                self.connection.rollback()
                raise
            finally:
                self._step = None
        self._passed.add(name)
        return json.loads(result)

    def commit(self) -> None:
        self._refuse_in_step("commit")
        self._commit()

    def rollback(self) -> None:
        self._refuse_in_step("roll back")
        self.connection.rollback()

    def _expand(self, sql: str) -> str:
        syntax = metasql.syntax_of(self.connection)
        return metasql.expand(sql, lambda name: quoted(self.table(name)), self._holder.instance, syntax)

    def _refuse_in_step(self, action: str) -> None:
        if self._step is not None:
            raise Error(f"the step {brief(self._step)} is one transaction, so it cannot {action} by itself")

    def _commit(self) -> None:
        allocations.vouch(self.connection, self._holder)
        self.connection.commit()

    def _timed(self, name: str) -> AbstractContextManager[None]:
        return self._stopwatch.step(name) if self._stopwatch else nullcontext()

    def _time_statements(self, stopwatch: Stopwatch) -> None:
        began = 0.0

        def before(*_: Any) -> None:
            nonlocal began
            began = time.perf_counter()

        def after(_: Connection, __: Any, statement: str, *___: Any) -> None:
            if self._label or not any(
                word in statement for word in ("poolmgr_", "pg_catalog", "sqlite_", "PRAGMA")
            ):
                stopwatch.statement(self._label or statement, time.perf_counter() - began)

        event.listen(self.connection, "before_cursor_execute", before)
        event.listen(self.connection, "after_cursor_execute", after)


def _beyond_json(value: object) -> None:
    """What `execute` returns is dropped, so that a step can be a lambda."""
    if isinstance(value, Coroutine | Generator | AsyncGenerator):
        raise Error("a step must be a plain function: one that is async or has a `yield` would not run")
    if not isinstance(value, Result):
        raise Error(f"a step's result is stored as JSON, which has no {type(value).__name__}; convert it")
