"""Measures how long a caller goes without a reply when the supervisor is killed."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from bench.harness import TRANSPORTS, Row, domain, supervisor_of
from bench.speed import SMALL
from poolmgr import CallError

_KILLS = 5
_TURN_SECONDS = 6.0  # The watchdog takes kills that are less than 5 s apart for a crash loop, and backs off.
_GIVE_UP_SECONDS = 20.0


@dataclass(frozen=True)
class Outage:
    seconds: float  # This is the longest time between two replies.
    failed_calls: int


def pause() -> Iterator[Row]:
    for transport in TRANSPORTS:
        outages = []
        with domain('"bench.echo" RQADDR=Q MIN=2', transport) as booted:
            call = partial(booted.client.call, "ECHO", timeout=_GIVE_UP_SECONDS)
            call(SMALL)
            for _ in range(_KILLS):
                outages.append(call_through(call, supervisor_of(booted).kill, _TURN_SECONDS))
                if outages[-1].seconds >= _GIVE_UP_SECONDS:  # There may be no supervisor left to kill.
                    break
        measure = f"A caller's longest pause when the supervisor is killed, {transport}"
        longest = max(outage.seconds for outage in outages)
        failed = sum(outage.failed_calls for outage in outages)
        yield Row(measure, "ms", longest * 1000, "one second", 1000, at_most=1, failed_calls=failed)


def call_through(call: Callable[[bytes], object], fault: Callable[[], None], seconds: float) -> Outage:
    """Call in a loop for so many seconds, and cause the fault halfway, from another thread.

    The loop goes on until a call that began after the fault is answered, so a long pause is seen whole.
    """

    def cause_fault() -> None:
        time.sleep(seconds / 2)
        fault()

    longest, failed, recovered = 0.0, 0, False
    with ThreadPoolExecutor(1) as thread:
        caused = thread.submit(cause_fault)
        start = replied = time.perf_counter()
        while longest < _GIVE_UP_SECONDS and not (recovered and replied - start >= seconds):
            after_fault = caused.done()
            try:
                reply = call(SMALL)
            except CallError:
                failed += 1
                longest = max(longest, time.perf_counter() - replied)
            else:
                assert reply == SMALL
                previous, replied = replied, time.perf_counter()
                longest, recovered = max(longest, replied - previous), after_fault
        caused.result()
    return Outage(longest, failed)
