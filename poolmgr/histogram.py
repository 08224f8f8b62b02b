"""Counts any number of durations in bounded memory, and reads percentiles from the counts."""

import functools
import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from typing import Any

_LEAST = 1e-6  # Anything shorter counts as 0.
_STEPS = 1, 1.25, 1.6, 2, 2.5, 3.2, 4, 5, 6.3, 8
# A queue's buckets have these upper bounds, in seconds: ten for each decade, from 10 µs to 8,000 s.
BOUNDS = tuple(float(f"{step}e{decade}") for decade in range(-5, 4) for step in _STEPS)


@functools.cache
def fine_bounds(grain: int = 200) -> tuple[float, ...]:
    """Return bounds from 1 µs to 50 years, each above the last by one part in `grain`."""
    return tuple(_LEAST * math.exp(index / grain) for index in range(35 * grain + 1))


class Histogram:
    """There is a bucket for each upper bound, and one more for the rest.

    The request path updates `counts` and `total` itself, to save a call, and does not keep `max`.
    Its percentiles are read through `from_json`.
    """

    def __init__(self, bounds: tuple[float, ...] = BOUNDS) -> None:
        self._bounds = bounds
        self.counts: defaultdict[int, int] = defaultdict(int)  # The key is `bisect_left(bounds, seconds)`.
        self.total = 0.0
        self.max = 0.0

    @classmethod
    def from_json(cls, now: dict[str, Any], since: dict[str, Any] | None = None) -> "Histogram":
        """Read a queue's histogram, less what an earlier reading of it had already counted."""
        histogram = cls()
        earlier = dict(since["buckets"]) if since else {}
        for bound, count in now["buckets"]:
            histogram.counts[bisect_left(BOUNDS, bound or math.inf)] = max(0, count - earlier.get(bound, 0))
        histogram.total, histogram.max = now["sum"] - (since["sum"] if since else 0), math.inf
        return histogram

    def to_json(self) -> dict[str, Any]:
        """Empty buckets are left out, and the last bucket's bound is null."""
        buckets = [[self._bound(index), count] for index, count in sorted(self.counts.items())]
        return {"sum": round(self.total, 6), "buckets": buckets}

    @property
    def count(self) -> int:
        return sum(self.counts.values())

    def count_up_to(self, limit: float) -> int:
        return sum(count for index, count in self.counts.items() if (self._bound(index) or math.inf) <= limit)

    def add_all(self, durations: list[float]) -> None:
        """Add durations at a cost that grows with their buckets, more than with their number."""
        ordered, start = sorted(durations), 0
        while start < len(ordered):
            index = bisect_left(self._bounds, ordered[start])
            end = bisect_right(ordered, self._bound(index) or math.inf, start + 1)
            self.counts[index] += end - start
            self.max, start = max(self.max, ordered[end - 1]), end
        self.total += sum(ordered)

    def add(self, seconds: float) -> None:
        self.counts[bisect_left(self._bounds, seconds)] += 1
        self.total += seconds
        if seconds > self.max:
            self.max = seconds

    def merge(self, other: "Histogram") -> None:
        for index, count in other.counts.items():
            self.counts[index] += count
        self.total += other.total
        self.max = max(self.max, other.max)

    def percentile(self, percent: float) -> float | None:
        """Return the top of the bucket that holds it, which is never too low, or None if all are empty."""
        rank = math.ceil(round(self.count * percent / 100, 6))
        for index, count in sorted(self.counts.items()):
            rank -= count
            if count and rank <= 0:
                top = self._bound(index) or math.inf
                return min(self.max, top) if top > _LEAST else 0.0
        return None

    def _bound(self, index: int) -> float | None:
        return self._bounds[index] if index < len(self._bounds) else None
