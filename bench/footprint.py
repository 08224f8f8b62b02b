"""Measures a server's start time and memory, and the CPU that an idle domain uses."""

import contextlib
import sys
import time
from collections.abc import Iterable, Iterator
from datetime import datetime

import psutil

from bench.harness import TRANSPORTS, Row, cpu_seconds, domain, in_turns, processes_of, running, wait_for
from poolmgr.testing import Domain

FRESH = "a fresh interpreter"
# structlog imports rich, pygments and greenlet if it finds them, so the script hides every other package.
FRESH_SCRIPT = """
import sys

class HideOtherPackages:
    def find_spec(self, name, path, target=None):
        needed = name in sys.stdlib_module_names or name in ("msgpack", "structlog", "zmq")
        if path is None and not needed and not name.startswith("_sysconfigdata"):
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, HideOtherPackages())
import msgpack, structlog, zmq
socket = zmq.Context().socket(zmq.DEALER)
socket.bind("inproc://server")
print("ready", flush=True)
input()
"""
_FEW, _MANY = 2, 22
_IDLE_SECONDS = 20


def spawn() -> Iterator[Row]:
    with contextlib.ExitStack() as stack:
        trials = {FRESH: _fresh_ms}
        for transport in TRANSPORTS:
            booted = stack.enter_context(
                domain('"bench.echo" RQADDR=Q MIN=0 MAX=1 CLOPT="-p 1,0:0,0"', transport)
            )
            trials[transport] = lambda booted=booted: _spawn_ms(booted)  # type: ignore[misc]
        times = in_turns(trials, 21)
    for transport in TRANSPORTS:
        yield Row(
            f"From decision to ready server, {transport}", "ms", times[transport], FRESH, times[FRESH], 0.1
        )


def memory() -> Iterator[Row]:
    fresh = (_interpreters_mb(_MANY) - _interpreters_mb(_FEW)) / (_MANY - _FEW)
    for transport in TRANSPORTS:
        ours = (_domain_mb(_MANY, transport) - _domain_mb(_FEW, transport)) / (_MANY - _FEW)
        yield Row(f"PSS of one more server and its keeper, {transport}", "MB", ours, FRESH, fresh, 0.5)


def idle() -> Iterator[Row]:
    with domain('"bench.echo" RQADDR=Q MIN=2 MAX=4 TARGETWAIT=250ms') as booted:
        processes = processes_of(booted)
        before = cpu_seconds(processes)
        time.sleep(_IDLE_SECONDS)
        used = (cpu_seconds(processes) - before) / _IDLE_SECONDS
    yield Row("CPU of an idle domain", "ms/s", used * 1000, "one core", 1000, at_most=0.005)


@contextlib.contextmanager
def _interpreter() -> Iterator[psutil.Process]:
    with running(sys.executable, "-c", FRESH_SCRIPT) as process:
        assert process.stdout.readline() == b"ready\n"
        yield process


def _fresh_ms() -> float:
    start = time.perf_counter()
    with _interpreter():
        return (time.perf_counter() - start) * 1000


def _spawn_ms(booted: Domain) -> float:
    booted.client.call("ECHO")
    wait_for(lambda: not booted.status()["servers"])
    latest = {event["event"]: datetime.fromisoformat(event["timestamp"]) for event in booted.events()}
    return (latest["ready"] - latest["spawn"]).total_seconds() * 1000


def _pss_mb(processes: Iterable[psutil.Process]) -> float:
    return sum(int(process.memory_full_info().pss) for process in processes) / 1e6


def _interpreters_mb(count: int) -> float:
    with contextlib.ExitStack() as stack:
        return _pss_mb([stack.enter_context(_interpreter()) for _ in range(count)])


def _domain_mb(count: int, transport: str) -> float:
    """Return the memory of a domain with this many servers, after each has done some work."""
    with domain(f'"bench.echo" RQADDR=Q MIN={count}', transport) as booted:
        list(booted.client.map("SLEEP", [0.01] * 20 * count))
        return _pss_mb(processes_of(booted))
