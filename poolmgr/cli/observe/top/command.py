"""`poolmgr top`."""

import contextlib
import os
import sys
import textwrap
import time
from typing import Any

import click
import psutil

from poolmgr.cli import options
from poolmgr.cli import options as completion
from poolmgr.cli.observe.top.cells import TREND, clip
from poolmgr.cli.observe.top.frame import render
from poolmgr.cli.observe.top.samples import Sample, Usage
from poolmgr.cli.observe.top.screen import Screen, write
from poolmgr.client import admin
from poolmgr.runtime.directory import NotFound, RuntimeDir, find

_SHORTEST, _LONGEST = 0.1, 3600.0


@click.command("top")
@click.argument("queue", required=False, shell_complete=completion.pools)
@options.config
@click.option(
    "--interval",
    type=options.seconds,
    default="1s",
    metavar="DURATION",
    help="The time between looks. Default: 1s.",
)
@click.option("--once", is_flag=True, help="Print once, as when piped.")
def command(queue: str | None, config: str | None, interval: float, once: bool) -> None:
    """Watch the queues and servers of a running domain. Press q to quit.

    QUEUE is the name of a queue or of a server. When piped, it watches for one interval and prints once.

    \b
    Examples:
      poolmgr top
      poolmgr top ORDERS --interval 5s
    """
    if not _SHORTEST <= interval <= _LONGEST:
        raise click.BadParameter("it must be from 100ms to 1h", param_hint="--interval")
    home = find(config)
    if queue is not None:
        admin.request_promptly(home, "why", name=queue)  # refuses a name that the domain does not have
    if once or not sys.stdout.isatty() or os.environ.get("TERM") == "dumb":
        first = _sample(home)
        time.sleep(interval)
        write("\n".join(render(_extended([first], _sample(home)), queue)) + "\n")
    else:
        with Screen() as screen:
            _watch(home.config, queue, interval, screen)


def _watch(config: str, queue: str | None, interval: float, screen: Screen) -> None:
    samples: list[Sample] = []
    due, trouble = 0.0, ""
    while screen.wait(due - time.monotonic()):
        if time.monotonic() >= due:
            try:
                samples = _extended(samples, _sample(find(config)))
            except (NotFound, admin.Failed) as error:
                samples, trouble = [], str(error)
            due = time.monotonic() + interval
        width, height = screen.size
        if samples:
            screen.draw(render(samples, queue, width, height))
        else:
            lines = ["The domain is down. Waiting for it; q quits.", "", *textwrap.wrap(trouble, width)]
            screen.draw(clip(line, width) for line in lines)


def _extended(samples: list[Sample], new: Sample) -> list[Sample]:
    """A new supervisor counts from nothing, so the last one's samples go."""
    return [*(old for old in samples[-TREND:] if old.status["pid"] == new.status["pid"]), new]


def _sample(home: RuntimeDir) -> Sample:
    status = admin.request_promptly(home, "status")
    return Sample(time.monotonic(), status, _usage(status["servers"]))


def _usage(servers: list[dict[str, Any]]) -> dict[int, Usage]:
    usage = {}
    for pid in filter(None, (server["pid"] for server in servers)):
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            times = process.cpu_times()
            usage[pid] = Usage(times.user + times.system, process.memory_info().rss)
    return usage
