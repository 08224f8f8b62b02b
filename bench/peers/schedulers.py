"""huey on SQLite and procrastinate on PostgreSQL. Each has two worker processes."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import psycopg

from bench.harness import running
from bench.job_programs import task, work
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


@dataclass(frozen=True)
class Tasks:
    """A queue whose tasks have no result."""

    send: Callable[[list[str] | None], object]  # It takes the argument of `task`.
    is_idle: Callable[[], bool]


@contextlib.contextmanager
def huey(path: str) -> Iterator[Jobs]:
    require(sys.executable, "huey")
    submit, _ = _huey(path)
    with running(sys.executable, "-m", __name__, "huey", path):
        yield Jobs(submit, lambda result: result.get(preserve=True) is True)


@contextlib.contextmanager
def huey_tasks(path: str) -> Iterator[Tasks]:
    """A task that returns None leaves no result, so it costs huey one commit less than a job."""
    require(sys.executable, "huey")
    _, send = _huey(path)
    with running(sys.executable, "-m", __name__, "huey", path):
        yield Tasks(send, lambda: not send.huey.pending_count())


@contextlib.contextmanager
def procrastinate(url: str) -> Iterator[Jobs]:
    query = "SELECT status FROM procrastinate_jobs WHERE id = %s"
    with _procrastinate_workers(url) as (app, connection):
        yield Jobs(
            lambda gate: app.tasks["work"].defer(gate=gate),
            lambda job: connection.execute(query, [job]).fetchone() == ("succeeded",),
        )


@contextlib.contextmanager
def procrastinate_tasks(url: str) -> Iterator[Tasks]:
    query = "SELECT 1 FROM procrastinate_jobs WHERE status IN ('todo', 'doing') LIMIT 1"
    with _procrastinate_workers(url) as (app, connection):
        yield Tasks(
            lambda order: app.tasks["task"].defer(order=order),
            lambda: not connection.execute(query).fetchone(),
        )


@contextlib.contextmanager
def _procrastinate_workers(url: str) -> Iterator[tuple[Any, psycopg.Connection[Any]]]:
    require(sys.executable, "procrastinate")
    app, worker = _procrastinate(url), (sys.executable, "-m", __name__, "procrastinate", url)
    with app.open(), psycopg.connect(url, autocommit=True) as connection:
        app.schema_manager.apply_schema()
        with running(*worker), running(*worker):
            yield app, connection


def _huey(path: str) -> Any:
    from huey import SqliteHuey

    queue = SqliteHuey(filename=path, fsync=True, timeout=60)
    return queue.task()(work), queue.task()(task)


def _procrastinate(url: str) -> Any:
    from procrastinate import App, PsycopgConnector

    app = App(connector=PsycopgConnector(conninfo=url))
    app.task(name="work")(work)
    app.task(name="task")(task)
    return app


if __name__ == "__main__":
    if sys.argv[1] == "huey":
        _huey(sys.argv[2])[0].huey.create_consumer(workers=2, worker_type="process", periodic=False).run()
    else:
        _procrastinate(sys.argv[2]).run_worker()
