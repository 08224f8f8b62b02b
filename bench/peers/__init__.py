"""The systems that are compared, each with two echo servers. One that is not installed raises Missing."""

import importlib.util
import shutil
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from bench.harness import Missing

Ticket = TypeVar("Ticket")


@dataclass(frozen=True)
class Echo:
    call: Callable[[bytes], object]
    flood: Callable[[bytes, int, int], None]  # so many requests, with so many outstanding


def require(program: str, module: str) -> None:
    if not (shutil.which(program) and importlib.util.find_spec(module)):
        raise Missing


def windowed(submit: Callable[[bytes], Ticket], collect: Callable[[Ticket], object]) -> Echo:
    def flood(payload: bytes, count: int, window: int) -> None:
        out = deque(submit(payload) for _ in range(min(window, count)))
        for left in reversed(range(count)):
            assert collect(out.popleft()) == payload
            if left >= window:
                out.append(submit(payload))

    return Echo(lambda payload: collect(submit(payload)), flood)
