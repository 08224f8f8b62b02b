"""A burst of 50 ms requests, against Celery's autoscaler."""

import random
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial

from bench.harness import Missing, Row, domain
from bench.peers.tasks import worker

PHASES = ((5, 5), (10, 150), (45, 5))  # seconds, and requests a second
SERVICE_TIME, LEAST, MOST, ROUNDS = 0.05, 2, 16, 2
PEER = "Celery `--autoscale`"

# Sends a request, and returns what waits for the time at which its service ended.
Submit = Callable[[], Callable[[], float]]


def burst() -> Iterator[Row]:
    ours, theirs = [], []
    for seed in range(ROUNDS):
        with domain(f'"bench.echo" RQADDR=Q MIN={LEAST} MAX={MOST} TARGETWAIT=25ms') as booted:
            submit = partial(booted.client.submit, "SLEEP", SERVICE_TIME)
            ours.append(_run(seed, lambda: submit().result, lambda: len(booted.status()["servers"])))  # noqa: B023
        try:
            with worker(f"--autoscale={MOST},{LEAST}") as (app, parent):
                delay = partial(app.tasks["SLEEP"].delay, SERVICE_TIME)
                theirs.append(_run(seed, lambda: delay().get, lambda: len(parent.children())))  # noqa: B023
        except Missing:
            pass
    for place, (measure, unit) in enumerate((("p99 latency", "ms"), ("server-seconds", ""))):
        mine, other = (
            statistics.mean(run[place] for run in runs) if runs else None for runs in (ours, theirs)
        )
        yield Row(f"A burst: {measure}", unit, mine or 0, PEER, other, at_most=1)


def _run(seed: int, submit: Submit, servers: Callable[[], int]) -> tuple[float, float]:
    """The p99 in ms from the intended send to the end of the service, and the server-seconds."""
    sizes, over = [], threading.Event()

    def sample() -> None:
        while not over.wait(0.1):
            sizes.append(servers())

    sampler, start, sent = threading.Thread(target=sample), time.monotonic(), []
    sampler.start()
    try:
        for offset in _arrivals(seed):
            time.sleep(max(0, start + offset - time.monotonic()))
            sent.append((start + offset, submit()))
        seconds = time.monotonic() - start
    finally:
        over.set()
        sampler.join()
    latencies = [ended() - intended for intended, ended in sent]
    return statistics.quantiles(latencies, n=100)[-1] * 1000, statistics.mean(sizes) * seconds


def _arrivals(seed: int) -> Iterator[float]:
    chance, began = random.Random(seed), 0.0
    for seconds, rate in PHASES:
        offset = began
        while (offset := offset + chance.expovariate(rate)) < began + seconds:
            yield offset
        began += seconds
