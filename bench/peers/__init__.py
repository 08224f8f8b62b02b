"""The systems that are compared, each with two echo servers. One that is not installed raises Missing."""

import importlib.util
import shutil
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from bench.harness import Missing

Ticket = TypeVar("Ticket")


@dataclass(frozen=True)
class Echo:
    latencies: Callable[[bytes, float], list[float]]  # of one call after another, for so many seconds
    flood: Callable[[bytes, int, int], None]  # so many requests, with so many outstanding


def require(program: str, *modules: str) -> None:
    if not (shutil.which(program) and all(map(importlib.util.find_spec, modules))):
        raise Missing


def blocking(
    submit: Callable[[bytes], Ticket],
    collect: Callable[[Ticket], object],
    call: Callable[[bytes], object] | None = None,
) -> Echo:
    """`call` is for a system that has a quicker way than the other two together."""
    once = call or (lambda payload: collect(submit(payload)))

    def latencies(payload: bytes, seconds: float) -> list[float]:
        times, until = [], time.perf_counter() + seconds
        while (start := time.perf_counter()) < until:
            reply = once(payload)
            times.append(time.perf_counter() - start)
            assert reply == payload
        return times

    def flood(payload: bytes, count: int, window: int) -> None:
        out = deque(submit(payload) for _ in range(min(window, count)))
        for left in reversed(range(count)):
            assert collect(out.popleft()) == payload
            if left >= window:
                out.append(submit(payload))

    return Echo(latencies, flood)
