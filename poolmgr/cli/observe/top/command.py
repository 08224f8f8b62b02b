"""`poolmgr top` samples a running domain, and shows it live or prints it once."""

import contextlib
import os
import sys
import textwrap
import time
from typing import Any

import click
import psutil

from poolmgr.cli import options
from poolmgr.cli.observe.top.frame import TREND, Field, encodable, plain, render
from poolmgr.cli.observe.top.samples import ProcessUsage, StatusSample
from poolmgr.client import admin
from poolmgr.errors import Refused
from poolmgr.runtime.directory import NotFound, RuntimeDir, find

_MIN_INTERVAL, _MAX_INTERVAL = 0.1, 3600.0


@options.examples("poolmgr top", "poolmgr top ORDERS --interval 5s")
@click.command("top")
@click.argument("queue", required=False, shell_complete=options.complete_pools)
@options.config
@options.duration("--interval", default="1s", help="Sample this often. Default: 1s.")
@click.option("--once", is_flag=True, help="Print once, as when piped.")
def command(queue: str | None, config: str | None, interval: float, once: bool) -> None:
    """Watch the queues and servers of a running domain. Press q to quit.

    QUEUE is the name of a queue or a server. When piped, it watches for one interval and prints once.
    """
    if not _MIN_INTERVAL <= interval <= _MAX_INTERVAL:
        raise click.BadParameter("the interval must be from 100ms to 1h", param_hint="--interval")
    runtime_dir = find(config)
    if queue is not None:
        admin.request_promptly(runtime_dir, "why", name=queue)  # This fails if the domain has no such name.
    if once or not sys.stdout.isatty() or os.environ.get("TERM") in ("dumb", "unknown"):
        first = _sample(runtime_dir)
        time.sleep(interval)
        lines = render(_append([first], _sample(runtime_dir)), queue)
        click.echo(encodable("\n".join(map(plain, lines))))
    else:
        _watch(runtime_dir.config, queue, interval)


def _watch(config: str, queue: str | None, interval: float) -> None:
    from poolmgr.cli.observe.top.screen import FullScreen

    samples: list[StatusSample] = []
    due, problem = 0.0, ""
    with FullScreen() as screen:
        while screen.wait(due - time.monotonic()):
            if time.monotonic() >= due:
                try:
                    samples = _append(samples, _sample(find(config)))
                except (NotFound, Refused) as error:
                    samples, problem = [], str(error)
                due = time.monotonic() + interval
            if samples:
                screen.draw(render(samples, queue, screen.size))
            else:
                lines = ["The domain is down. Waiting for it; q quits.", ""]
                screen.draw([Field(line)] for line in lines + textwrap.wrap(problem, screen.size[0]))


def _append(samples: list[StatusSample], new: StatusSample) -> list[StatusSample]:
    """Add a sample to the recent ones. Drop those of an earlier supervisor, whose counters differ."""
    return [*(old for old in samples[-TREND:] if old.status["pid"] == new.status["pid"]), new]


def _sample(runtime_dir: RuntimeDir) -> StatusSample:
    status = admin.request_promptly(runtime_dir, "status")
    return StatusSample(time.monotonic(), status, _usage(status["servers"]))


def _usage(servers: list[dict[str, Any]]) -> dict[int, ProcessUsage]:
    usage = {}
    for pid in filter(None, (server["pid"] for server in servers)):
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            times = process.cpu_times()
            usage[pid] = ProcessUsage(times.user + times.system, process.memory_info().rss)
    return usage
