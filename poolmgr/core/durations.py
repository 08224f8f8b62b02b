"""Durations: counted in buckets, read back as percentiles, and shown."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

_STEPS = 1, 1.25, 1.6, 2, 2.5, 3.2, 4, 5, 6.3, 8
# The upper bounds, in seconds: ten for each decade, from 10 µs to 8,000 s. One more bucket takes the rest.
BOUNDS = tuple(float(f"{step}e{decade}") for decade in range(-5, 4) for step in _STEPS)


def described(counts: Mapping[int, int], seconds: float) -> dict[str, Any]:
    """`counts` is keyed by `bisect_left(BOUNDS, duration)`. Empty buckets are left out."""
    buckets = [[BOUNDS[index] if index < len(BOUNDS) else None, counts[index]] for index in sorted(counts)]
    return {"sum": round(seconds, 6), "buckets": buckets}


def by_bound(histogram: dict[str, Any]) -> dict[float, int]:
    return {bound or math.inf: count for bound, count in histogram["buckets"]}


def percentile(counts: Mapping[float, int], share: float) -> float | None:
    """The upper bound of the bucket that it falls in, so at most 28% too high. None without a duration."""
    left = share * sum(counts.values())
    for bound in sorted(counts):
        left -= counts[bound]
        if counts[bound] and left <= 0:
            return bound
    return None


def percentile_between(old: dict[str, Any], new: dict[str, Any], share: float) -> float | None:
    """Of the durations that came between two looks at one histogram."""
    return percentile(Counter(by_bound(new)) - Counter(by_bound(old)), share)
