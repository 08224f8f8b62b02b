"""Celery's prefork pool on Redis: a Unix socket, no persistence, hiredis, msgpack, and no gossip."""

import contextlib
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from bench import echo
from bench.harness import running, wait_for
from bench.peers import Echo, blocking, require


@contextlib.contextmanager
def worker(*options: str) -> Iterator[tuple[Any, psutil.Process]]:
    """Start Redis and a worker. Yield the Celery application and the parent process of its pool."""
    require("redis-server", "celery")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        path = f"{folder}/redis.sock"
        with running("redis-server", "--port", "0", "--unixsocket", path, "--save", "", "--dir", folder):
            wait_for(Path(path).exists)
            with running(sys.executable, "-m", __name__, path, *options) as parent, _app(path) as app:
                app.tasks["ECHO"].delay(b"").get(60)
                yield app, parent


@contextlib.contextmanager
def celery() -> Iterator[Echo]:
    with worker("--concurrency=2", "--prefetch-multiplier=64") as (app, _):
        yield blocking(app.tasks["ECHO"].delay, lambda result: result.get(60))


def _app(path: str) -> Any:
    from celery import Celery

    app = Celery(broker=f"redis+socket://{path}", backend=f"redis+socket://{path}")
    app.conf.update(task_serializer="msgpack", result_serializer="msgpack", accept_content=["msgpack"])
    for function in (echo.ECHO, echo.SLEEP):
        app.task(function, name=function.__name__, shared=False)
    return app


if __name__ == "__main__":
    quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat", "--loglevel=ERROR"]
    _app(sys.argv[1]).worker_main(["worker", *quiet, *sys.argv[2:]])
