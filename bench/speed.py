"""Compares latency and throughput with those of the peers."""

import contextlib
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from bench.harness import TRANSPORTS, Missing, Row, in_turns, on_one_core
from bench.peers import Echo
from bench.peers.pool import executor, poolmgr
from bench.peers.proxy import proxy
from bench.peers.queue_group import queue_group
from bench.peers.tasks import celery

Systems = Mapping[str, Callable[[], contextlib.AbstractContextManager[Echo]]]

SMALL, LARGE = bytes(100), bytes(10**6)
PROXY, NATS, CELERY, EXECUTOR = "`zmq.proxy`", "NATS", "Celery", "`ProcessPoolExecutor`"
NATS_TASKS = "NATS, by `request()`"
OURS: Systems = {transport: partial(poolmgr, transport) for transport in TRANSPORTS}
ALL: Systems = {**OURS, PROXY: proxy, NATS: queue_group, EXECUTOR: executor, CELERY: celery}


def latency() -> Iterator[Row]:
    with on_one_core():
        pinned = _compare({**OURS, PROXY: proxy}, _median_us, 30)
    free = _compare(ALL, _median_us, 15)
    for transport, target in zip(TRANSPORTS, (1.5, 0.7), strict=True):
        measure = f"One caller's median, {transport}"
        yield Row(f"{measure}, on one core", "µs", pinned[transport], PROXY, pinned[PROXY], at_most=target)
        yield Row(f"{measure}, unpinned", "µs", free[transport], PROXY, free[PROXY])
    for peer in (NATS, EXECUTOR, CELERY):
        yield Row("One caller's median, ZMQ, unpinned", "µs", free["ZMQ"], peer, free.get(peer))


def throughput() -> Iterator[Row]:
    rates = _compare({**ALL, NATS_TASKS: partial(queue_group, tasks=True)}, partial(_rate, SMALL, 128), 9)
    if NATS in rates:  # The quicker of the two NATS clients depends on the machine.
        rates[NATS] = max(rates[NATS], rates[NATS_TASKS])
    for transport, peer, target in (
        ("ZMQ", CELERY, 12),
        ("ZMQ", EXECUTOR, 1),
        ("NATIVE", NATS, 1.3),
        ("NATIVE", PROXY, None),
    ):
        measure = f"128 outstanding, {transport}"
        yield Row(measure, "/s", rates[transport], peer, rates.get(peer), at_least=target)


def large() -> Iterator[Row]:
    rates = _compare({**OURS, PROXY: partial(proxy, packed=True)}, partial(_rate, LARGE, 4), 9)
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


def _median_us(echo: Echo) -> float:
    return statistics.median(echo.latencies(SMALL, 0.15)) * 1e6


def _rate(payload: bytes, window: int, echo: Echo) -> float:
    """Return requests per second. The count doubles until a run is long enough for its ends not to matter."""
    count = 8 * window
    while True:
        start = time.perf_counter()
        echo.flood(payload, count, window)
        if (seconds := time.perf_counter() - start) > 0.4:
            return count / seconds
        count *= 2
