"""Compares latency, throughput and the supervisor's CPU time with those of the peers."""

import contextlib
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from bench.harness import TRANSPORTS, Missing, Row, cpu_seconds, in_turns, on_cores
from bench.peers import Echo
from bench.peers.pool import executor, poolmgr
from bench.peers.proxy import proxy
from bench.peers.queue_group import queue_group
from bench.peers.tasks import celery

Systems = Mapping[str, Callable[[], contextlib.AbstractContextManager[Echo]]]

SMALL, LARGE = bytes(100), bytes(10**6)
WINDOW = 128
PROXY, NATS, CELERY, EXECUTOR = "`zmq.proxy`", "NATS", "Celery", "`ProcessPoolExecutor`"
OURS: Systems = {transport: partial(poolmgr, transport) for transport in TRANSPORTS}
ALL: Systems = {**OURS, PROXY: proxy, NATS: queue_group, EXECUTOR: executor, CELERY: celery}
# The best way to run NATS depends on the machine, so each takes its turn and the best one counts.
NATS_SETUPS: Systems = {
    NATS: queue_group,
    "NATS, by `request()`": partial(queue_group, tasks=True),
    "NATS, on one thread": partial(queue_group, one_thread=True),
}


def latency() -> Iterator[Row]:
    """Make three runs on one core, each with new processes, and report the run with the median ratio."""
    with on_cores(1):
        runs = [_compare({**OURS, PROXY: proxy}, median_us, 30) for _ in range(3)]
    for transport, target in zip(TRANSPORTS, (1.5, 0.7), strict=True):
        _, ours, theirs = statistics.median_high(
            (run[transport] / run[PROXY], run[transport], run[PROXY]) for run in runs
        )
        yield Row(f"One caller's median, {transport}, on one core", "µs", ours, PROXY, theirs, at_most=target)


def unpinned() -> Iterator[Row]:
    times = _compare(ALL, median_us, 15)
    for transport, peer in (("NATIVE", PROXY), *(("ZMQ", peer) for peer in (PROXY, NATS, EXECUTOR, CELERY))):
        measure = f"One caller's median, {transport}, unpinned"
        yield Row(measure, "µs", times[transport], peer, times.get(peer))


def throughput() -> Iterator[Row]:
    rates = _compare({**ALL, **NATS_SETUPS}, partial(rate, SMALL, WINDOW), 9)
    if NATS in rates:
        rates[NATS] = max(rates[name] for name in NATS_SETUPS)
    for transport, peer, target in (
        ("ZMQ", NATS, 0.65),
        ("NATIVE", NATS, 0.75),
        ("ZMQ", CELERY, 12),
        ("ZMQ", EXECUTOR, 1),
        ("NATIVE", PROXY, None),
    ):
        measure = f"{WINDOW} outstanding, {transport}"
        yield Row(measure, "/s", rates[transport], peer, rates.get(peer), at_least=target)


def supervisor() -> Iterator[Row]:
    used = _compare({**OURS, **NATS_SETUPS}, _broker_cpu_us, 5)
    theirs = min(used[name] for name in NATS_SETUPS) if NATS in used else None
    for transport in TRANSPORTS:
        measure = f"Supervisor's CPU for a request at {WINDOW} outstanding, {transport}"
        yield Row(measure, "µs", used[transport], "`nats-server`", theirs)


def large() -> Iterator[Row]:
    rates = _compare({**OURS, PROXY: partial(proxy, packed=True)}, partial(rate, LARGE, 4), 9)
    for transport in TRANSPORTS:
        measure = f"1 MB messages, 4 outstanding, {transport}"
        yield Row(measure, "MB/s", rates[transport], f"{PROXY} with msgpack", rates[PROXY], at_least=0.8)


def _compare(systems: Systems, trial: Callable[[Echo], float], rounds: int) -> dict[str, float]:
    with contextlib.ExitStack() as stack:
        trials = {}
        for name, start in systems.items():
            with contextlib.suppress(Missing):
                trials[name] = partial(trial, stack.enter_context(start()))
        return in_turns(trials, rounds)


def median_us(echo: Echo) -> float:
    return statistics.median(echo.latencies(SMALL, 0.15)) * 1e6


def _broker_cpu_us(echo: Echo) -> float:
    assert echo.broker is not None
    count, before = 160 * WINDOW, cpu_seconds([echo.broker])
    echo.flood(SMALL, count, WINDOW)
    return (cpu_seconds([echo.broker]) - before) / count * 1e6


def rate(payload: bytes, window: int, echo: Echo) -> float:
    """Return requests per second. The count doubles until a run is long enough for its ends not to matter."""
    count = 8 * window
    while True:
        start = time.perf_counter()
        echo.flood(payload, count, window)
        if (seconds := time.perf_counter() - start) > 0.4:
            return count / seconds
        count *= 2
