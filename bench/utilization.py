"""Measures how much of two cores goes into the services, when each request takes 0.5 ms of CPU."""

import contextlib
import time
from collections.abc import Iterator
from functools import partial

from bench.echo import SPIN_SECONDS
from bench.harness import TRANSPORTS, Row, domain, in_turns, on_cores
from bench.peers import blocking
from bench.speed import SMALL, WINDOW
from poolmgr import Client, Pending

_CORES, _CALLS = 2, 6000


def utilization() -> Iterator[Row]:
    with on_cores(_CORES), contextlib.ExitStack() as stack:
        trials = {}
        for transport in TRANSPORTS:
            booted = stack.enter_context(domain(f'"bench.echo" RQADDR=Q MIN={_CORES}', transport))
            trials[transport] = partial(cores_in_services, booted.client, _CALLS)
        used = in_turns(trials, 7)
    for transport, target in zip(TRANSPORTS, (0.70, 0.78), strict=True):
        measure = f"CPU spent in services of {SPIN_SECONDS * 1000:g} ms, {transport}"
        yield Row(measure, "ms/s", used[transport] * 1000, "two cores", _CORES * 1000, at_least=target)


def cores_in_services(client: Client, calls: int) -> float:
    """Return the CPU time that the services report, over the time from the first send to the last reply."""
    used = 0.0

    def collect(pending: Pending[tuple[bytes, float]]) -> bytes:
        nonlocal used
        data, seconds = pending.result()
        used += seconds
        return data

    start = time.perf_counter()
    blocking(partial(client.submit, "SPIN"), collect).flood(SMALL, calls, WINDOW)
    return used / (time.perf_counter() - start)
