"""The session that a run gets as `run.db`."""

import json
import time
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

from sqlalchemy import Connection, CursorResult, Result, event, insert, inspect, select, text

from poolmgr.batch.definitions.model.tasks import Task
from poolmgr.batch.parallel import allocations, application, metasql
from poolmgr.batch.parallel.allocations import Owner
from poolmgr.batch.parallel.application import INSTANCE_COLUMN, quoted
from poolmgr.batch.timings.stopwatch import Stopwatch
from poolmgr.errors import Error
from ubb.diagnostics import brief, suggest

_INTERNAL_SQL = ("poolmgr_", "pg_catalog", "sqlite_", "PRAGMA")  # Timings leave out such statements.

Rows = Sequence[Mapping[str, Any]] | Mapping[str, Any]


class Session:
    """A run's connection to the application's database, with its temporary tables and its claims.

    What is not yet committed when the run's function returns is committed then. A failure rolls it back.
    """

    def __init__(
        self,
        connection: Connection,
        task: Task,
        owner: Owner,
        copies: Mapping[str, str],
        stopwatch: Stopwatch | None,
    ) -> None:
        self.connection = connection
        self._task, self._owner, self._copies, self._stopwatch = task, owner, copies, stopwatch
        self._step: str | None = None
        self._steps_done: set[str] = set()
        self._label: str | None = None
        if stopwatch:
            self._time_statements(stopwatch)

    def execute(self, sql: str, rows: Rows | None = None, /, **values: Any) -> Result[Any]:
        """Run a statement, with values bound by `:name`. With a list of `rows`, run it for each of them."""
        statement = self._expand(sql)
        if isinstance(rows, Mapping):
            values.update(rows)
            rows = None
        elif rows is not None and not rows:  # SQLAlchemy would run it once, without values
            statement = "DELETE FROM poolmgr_steps WHERE 1 = 0"
        result = self._execute_as(sql, statement, [values | dict(row) for row in rows] if rows else values)
        return result.freeze()() if result.returns_rows else result  # An open cursor blocks SQLite's writers.

    def table(self, name: str) -> str:
        """Return the name of this run's copy of a temporary table."""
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

        With `partition_by`, claim only the rows that this partition gets by the hash of that column.
        """
        connection, task, instance = self.connection, self._task, self._owner.instance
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
        return self._execute_as(f"claim {table}", statement, dict(values or {})).rowcount

    def release(self, table: str) -> int:
        """Set this run's claimed rows back to 0, and return how many."""
        table = application.table_named(self.connection, table)
        return allocations.release(self.connection, self._owner.instance, [table])

    def once(self, name: str, function: Callable[..., Any], /, *args: Any) -> Any:
        """Call a function and commit, unless an earlier attempt has. Return its result, as JSON keeps it."""
        if self._step is not None:
            raise Error(f"the step {brief(name)} cannot be inside the step {brief(self._step)}")
        if name in self._steps_done:
            raise Error(
                f"this attempt has had a step {brief(name)} already; in a loop, put a number in its name"
            )
        key = {"instance": self._owner.instance, "name": name}
        if (result := self.connection.scalar(select(allocations.steps.c.result).filter_by(**key))) is None:
            self._step = name
            try:
                with self._stopwatch.step(name) if self._stopwatch else nullcontext():
                    result = json.dumps(function(*args), default=_reject_non_json)
                    self.connection.execute(insert(allocations.steps), key | {"result": result})
                    self._commit()
            except BaseException:
                self.connection.rollback()
                raise
            finally:
                self._step = None
        self._steps_done.add(name)
        return json.loads(result)

    def commit(self) -> None:
        self._refuse_in_step("commit")
        self._commit()

    def rollback(self) -> None:
        self._refuse_in_step("roll back")
        self.connection.rollback()

    def _execute_as(self, label: str, statement: str, values: Any) -> CursorResult[Any]:
        """Run a statement, which the timings will show as `label`."""
        self._label = label
        try:
            return self.connection.execute(text(statement), values)
        finally:
            self._label = None

    def _expand(self, sql: str) -> str:
        syntax = metasql.syntax_of(self.connection)
        return metasql.expand(sql, lambda name: quoted(self.table(name)), self._owner.instance, syntax)

    def _refuse_in_step(self, action: str) -> None:
        if self._step is not None:
            raise Error(f"the step {brief(self._step)} is one transaction, so it cannot {action} by itself")

    def _commit(self) -> None:
        allocations.check_fence(self.connection, self._owner)
        self.connection.commit()

    def _time_statements(self, stopwatch: Stopwatch) -> None:
        began = 0.0

        def before(*_: Any) -> None:
            nonlocal began
            began = time.perf_counter()

        def after(_: Connection, __: Any, statement: str, *___: Any) -> None:
            if self._label or not any(word in statement for word in _INTERNAL_SQL):
                stopwatch.statement(self._label or statement, time.perf_counter() - began)

        event.listen(self.connection, "before_cursor_execute", before)
        event.listen(self.connection, "after_cursor_execute", after)


def _reject_non_json(value: object) -> None:
    """Refuse a step's result that is not JSON. A query's result is dropped, so a step can be a lambda."""
    if isinstance(value, Coroutine | Generator | AsyncGenerator):
        raise Error("a step must be a plain function: one that is async or has a `yield` would not run")
    if not isinstance(value, Result):
        raise Error(f"a step's result is stored as JSON, which has no {type(value).__name__}; convert it")
