"""Compares poolmgr's scaling with Celery's autoscaler, under a burst of 50 ms requests."""

import contextlib
import random
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial

from bench.harness import Missing, Row, domain
from bench.peers.tasks import worker

PHASES = ((5, 5), (10, 150), (45, 5))  # Each phase has a length in seconds and a rate.
SERVICE_TIME, MIN, MAX, ROUNDS = 0.05, 2, 16, 2
PEER = "Celery `--autoscale`"

# This sends a request. The function that it returns waits for the reply, which is the service's end time.
Submit = Callable[[], Callable[[], float]]


def burst() -> Iterator[Row]:
    ours, theirs = [], []
    for seed in range(ROUNDS):
        with domain(f'"bench.echo" RQADDR=Q MIN={MIN} MAX={MAX} TARGETWAIT=25ms') as booted:
            submit = partial(booted.client.submit, "SLEEP", SERVICE_TIME)
            ours.append(_run(seed, lambda: submit().result, lambda: len(booted.status()["servers"])))  # noqa: B023
        with contextlib.suppress(Missing), worker(f"--autoscale={MAX},{MIN}") as (app, parent):
            delay = partial(app.tasks["SLEEP"].delay, SERVICE_TIME)
            theirs.append(_run(seed, lambda: delay().get, lambda: len(parent.children())))  # noqa: B023
    for index, (measure, unit) in enumerate((("p99 latency", "ms"), ("server-seconds", ""))):
        mine, other = (
            statistics.mean(run[index] for run in runs) if runs else None for runs in (ours, theirs)
        )
        yield Row(f"A burst: {measure}", unit, mine or 0, PEER, other, at_most=1)


def _run(seed: int, submit: Submit, servers: Callable[[], int]) -> tuple[float, float]:
    """Return the p99 in ms from the intended send to the end of the service, and the server-seconds."""
    sizes, finished = [], threading.Event()

    def sample() -> None:
        while not finished.wait(0.1):
            sizes.append(servers())

    sampler, start, sent = threading.Thread(target=sample), time.monotonic(), []
    sampler.start()
    try:
        for offset in _arrivals(seed):
            time.sleep(max(0, start + offset - time.monotonic()))
            sent.append((start + offset, submit()))
        seconds = time.monotonic() - start
    finally:
        finished.set()
        sampler.join()
    latencies = [ended() - intended for intended, ended in sent]
    return statistics.quantiles(latencies, n=100)[-1] * 1000, statistics.mean(sizes) * seconds


def _arrivals(seed: int) -> Iterator[float]:
    generator, began = random.Random(seed), 0.0
    for seconds, rate in PHASES:
        offset = began
        while (offset := offset + generator.expovariate(rate)) < began + seconds:
            yield offset
        began += seconds
