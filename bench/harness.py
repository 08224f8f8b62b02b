"""What the benchmarks share: temporary domains and processes, interleaved trials, and a result's row."""

import contextlib
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import psutil

from poolmgr.testing import Domain

TRANSPORTS = ("ZMQ", "NATIVE")


class Missing(Exception):
    """A peer is not installed."""


@dataclass(frozen=True)
class Row:
    measure: str
    unit: str
    ours: float
    peer: str
    theirs: float | None  # This is None if the peer is not installed.
    at_most: float | None = None  # These two are targets for the ratio of ours to theirs.
    at_least: float | None = None
    failed_calls: int = 0  # Any failed call misses the target, whatever the ratio.


@contextlib.contextmanager
def domain(servers: str, transport: str = "ZMQ") -> Iterator[Domain]:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "bench.ubb")
        file.write_text(f"*RESOURCES\nTRANSPORT {transport}\n*SERVERS\n{servers}\n")
        with Domain(file) as booted:
            yield booted


@contextlib.contextmanager
def running(*command: str) -> Iterator[psutil.Popen]:
    """Run a command, and kill it and its children at the end."""
    pipe = subprocess.PIPE
    with psutil.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as parent:
        try:
            yield parent
        finally:
            for process in [parent, *parent.children(recursive=True)]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()


@contextlib.contextmanager
def on_cores(count: int) -> Iterator[None]:
    """Pin this thread to so many cores, with every thread and process that it starts meanwhile."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[-count:])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def in_turns(trials: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """Run the trials in turn, and return each one's median. A first round warms up and is not counted."""
    results = [{name: trial() for name, trial in trials.items()} for _ in range(1 + rounds)]
    return {name: statistics.median(result[name] for result in results[1:]) for name in trials}


def wait_for(condition: Callable[[], object], limit: float = 60) -> None:
    until = time.monotonic() + limit
    while not condition():
        if time.monotonic() > until:
            raise TimeoutError(f"still false after {limit} s")
        time.sleep(0.01)


def processes_of(booted: Domain) -> list[psutil.Process]:
    watchdog = psutil.Process(booted.status()["watchdog"])
    return [watchdog, *watchdog.children(recursive=True)]


def supervisor_of(booted: Domain) -> psutil.Process:
    return psutil.Process(booted.status()["pid"])


def cpu_seconds(processes: Iterable[psutil.Process]) -> float:
    """Return the CPU time of every thread, from the scheduler's count, which is finer than psutil's ticks."""
    tasks = (task for process in processes for task in Path(f"/proc/{process.pid}/task").iterdir())
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9
