"""huey on SQLite and procrastinate on PostgreSQL. Each has two worker processes, and keeps its results."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import psycopg

from bench.harness import running
from bench.job_programs import work
from bench.peers import require

_POLL_INTERVAL = 0.001


@dataclass(frozen=True)
class Jobs:
    submit: Callable[[str | None], Any]  # It takes the argument of `work`.
    succeeded: Callable[[Any], bool]

    def await_success(self, job: Any, interval: float = _POLL_INTERVAL, limit: float = 120) -> None:
        until = time.monotonic() + limit
        while not self.succeeded(job):
            if time.monotonic() > until:
                raise TimeoutError(f"{job} has not succeeded after {limit} s")
            time.sleep(interval)


@contextlib.contextmanager
def huey(path: str) -> Iterator[Jobs]:
    require(sys.executable, "huey")
    task = _huey(path)
    with running(sys.executable, "-m", __name__, "huey", path):
        yield Jobs(task, lambda result: result.get(preserve=True) is True)


@contextlib.contextmanager
def procrastinate(url: str) -> Iterator[Jobs]:
    require(sys.executable, "procrastinate")
    app, worker = _procrastinate(url), (sys.executable, "-m", __name__, "procrastinate", url)
    with app.open(), psycopg.connect(url, autocommit=True) as connection:
        app.schema_manager.apply_schema()
        query = "SELECT status FROM procrastinate_jobs WHERE id = %s"
        with running(*worker), running(*worker):
            yield Jobs(
                lambda gate: app.tasks["work"].defer(gate=gate),
                lambda job: connection.execute(query, [job]).fetchone() == ("succeeded",),
            )


def _huey(path: str) -> Any:
    from huey import SqliteHuey

    return SqliteHuey(filename=path, fsync=True, timeout=60).task()(work)


def _procrastinate(url: str) -> Any:
    from procrastinate import App, PsycopgConnector

    app = App(connector=PsycopgConnector(conninfo=url))
    app.task(name="work")(work)
    return app


if __name__ == "__main__":
    if sys.argv[1] == "huey":
        _huey(sys.argv[2]).huey.create_consumer(workers=2, worker_type="process", periodic=False).run()
    else:
        _procrastinate(sys.argv[2]).run_worker()
