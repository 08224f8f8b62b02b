"""Actions that are due at given times. Each owner has at most one: setting another replaces it."""

import heapq
import itertools
import math
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

Owner = TypeVar("Owner", bound=Hashable)

_SLACK = 256  # cleared entries that the heap may always hold


class Timers:
    def __init__(self) -> None:
        # Entries are [when, tie-break, action, owner]. A cleared one stays in the heap without its
        # action or owner, until it reaches the top or such entries outnumber the others.
        self._heap: list[list[Any]] = []
        self._entries: dict[Hashable, list[Any]] = {}
        self._order = itertools.count()

    def set(self, owner: Owner, when: float, action: Callable[[Owner, float], None]) -> None:
        if owner in self._entries:
            self.clear(owner)
        entry = self._entries[owner] = [when, next(self._order), action, owner]
        heapq.heappush(self._heap, entry)

    def clear(self, owner: Hashable) -> None:
        entry = self._entries.pop(owner, None)
        if entry is not None:
            entry[2] = entry[3] = None
            if len(self._heap) > 2 * len(self._entries) + _SLACK:
                self._heap[:] = self._entries.values()
                heapq.heapify(self._heap)

    def clear_all(self, owners: Iterable[Hashable]) -> None:
        for owner in self._entries.keys() & owners:
            self.clear(owner)

    def next_at(self) -> float:
        heap = self._heap
        while heap:
            if heap[0][2] is not None:
                when: float = heap[0][0]
                return when
            heapq.heappop(heap)
        return math.inf

    def fire(self, now: float, most: float = math.inf) -> int:
        """Run up to `most` of the actions that are due, and return how many were run."""
        count = 0
        while count < most and self.next_at() <= now:
            count += 1
            _, _, action, owner = heapq.heappop(self._heap)
            del self._entries[owner]
            action(owner, now)
        return count
