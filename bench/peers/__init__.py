"""The systems that are compared, each with two echo servers. One that is not installed raises Missing."""

import importlib.util
import shutil
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import psutil

from bench.harness import Missing

Handle = TypeVar("Handle")


@dataclass(frozen=True)
class Echo:
    latencies: Callable[[bytes, float], list[float]]  # Times single calls for so many seconds.
    flood: Callable[[bytes, int, int], None]  # Sends a count of requests, with a window outstanding.
    broker: psutil.Process | None = None  # Every request and reply passes through this process.


def require(program: str, *modules: str) -> None:
    if not (shutil.which(program) and all(map(importlib.util.find_spec, modules))):
        raise Missing


def blocking(
    submit: Callable[[bytes], Handle],
    collect: Callable[[Handle], object],
    call: Callable[[bytes], object] | None = None,
    broker: psutil.Process | None = None,
) -> Echo:
    """Wrap a blocking client. Give `call` if it is quicker than `submit` followed by `collect`."""
    once = call or (lambda payload: collect(submit(payload)))

    def latencies(payload: bytes, seconds: float) -> list[float]:
        times, until = [], time.perf_counter() + seconds
        while (start := time.perf_counter()) < until:
            reply = once(payload)
            times.append(time.perf_counter() - start)
            assert reply == payload
        return times

    def flood(payload: bytes, count: int, window: int) -> None:
        pending = deque(submit(payload) for _ in range(min(window, count)))
        for left in reversed(range(count)):
            assert collect(pending.popleft()) == payload
            if left >= window:
                pending.append(submit(payload))

    return Echo(latencies, flood, broker)
