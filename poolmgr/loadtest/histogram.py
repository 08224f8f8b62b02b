"""Percentiles of any number of durations, in bounded memory."""

import math
from collections import defaultdict

_LEAST = 1e-6  # anything shorter counts as 0


class Histogram:
    """Each bucket is wider than the last by one part in `grain`. The mean and the maximum are exact."""

    def __init__(self, grain: int = 200) -> None:
        self._grain = grain
        self._buckets: defaultdict[int, int] = defaultdict(int)
        self.total = 0.0
        self.max = 0.0

    @property
    def count(self) -> int:
        return sum(self._buckets.values())

    def add(self, seconds: float) -> None:
        self._buckets[int(math.log(seconds / _LEAST) * self._grain) if seconds > _LEAST else -1] += 1
        self.total += seconds
        if seconds > self.max:
            self.max = seconds

    def merge(self, other: "Histogram") -> None:
        for bucket, count in other._buckets.items():
            self._buckets[bucket] += count
        self.total += other.total
        self.max = max(self.max, other.max)

    def percentile(self, percent: float) -> float | None:
        """The top of the bucket that holds it, so never too low. None if there are no values."""
        rank = math.ceil(round(self.count * percent / 100, 6))
        for bucket in sorted(self._buckets):
            rank -= self._buckets[bucket]
            if rank <= 0:
                return 0.0 if bucket < 0 else min(self.max, _LEAST * math.exp((bucket + 1) / self._grain))
        return None
