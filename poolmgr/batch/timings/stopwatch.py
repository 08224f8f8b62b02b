"""Times the steps and the SQL of one run."""

import contextlib
import time
from collections.abc import Iterator
from contextvars import ContextVar

from sqlalchemy import insert

from poolmgr.batch.store import schema
from poolmgr.batch.store.database import Database
from poolmgr.batch.store.records import storable

_MAX_LINES = 1000
_MAX_TEXT = 300

_step: ContextVar[str] = ContextVar("step", default="")


class Stopwatch:
    def __init__(self) -> None:
        self._began = time.perf_counter()
        self._lines: dict[tuple[str, str, str], tuple[int, float, float]] = {}

    @contextlib.contextmanager
    def step(self, name: str) -> Iterator[None]:
        token = _step.set("/".join(filter(None, (_step.get(), name or "(unnamed)")))[:_MAX_TEXT])
        began = time.perf_counter()
        try:
            yield
        finally:
            self._add("step", "", time.perf_counter() - began)
            _step.reset(token)

    def statement(self, sql: str, seconds: float) -> None:
        self._add("sql", " ".join(sql[: 4 * _MAX_TEXT].split())[:_MAX_TEXT], seconds)

    def save(self, database: Database, instance: int) -> None:
        whole = time.perf_counter() - self._began
        names = ("instance", "kind", "step", "statement", "times", "total", "longest")
        lines = {("run", "", ""): (1, whole, whole)} | self._lines
        rows = [(instance, *map(storable, key), *sums) for key, sums in lines.items()]
        with database.locked_transaction() as transaction:
            transaction.execute(insert(schema.timings), [dict(zip(names, row, strict=True)) for row in rows])

    def _add(self, kind: str, statement: str, seconds: float) -> None:
        key = kind, _step.get(), statement
        if key not in self._lines and len(self._lines) >= _MAX_LINES:
            key = kind, "(others)", ""
        count, total, longest = self._lines.get(key, (0, 0.0, 0.0))
        self._lines[key] = count + 1, total + seconds, max(longest, seconds)
