"""Collects the depth, the size and the cost of a run's queues from periodic readings."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from poolmgr.core.values import QueueGauges
from poolmgr.loadtest.loads.load import Load
from poolmgr.loadtest.results.request_stats import slice_width


class Gauge(NamedTuple):
    """The sums over all queues at one moment."""

    depth: int
    servers: int
    busy: int


@dataclass
class QueueUsage:
    """One queue's totals and peaks, not counting the warm-up."""

    server_seconds: float = 0.0
    spawns: float = 0
    decays: float = 0
    reversals: float = 0
    peak_servers: int = 0
    peak_depth: int = 0


class QueueStats:
    def __init__(self, load: Load) -> None:
        self._warmup = load.warmup
        self._width = slice_width(load.duration)
        self._duration = load.duration
        self._last: Mapping[str, QueueGauges] | None = None
        self.usage: dict[str, QueueUsage] = {}
        self.gauges: dict[int, Gauge] = {}  # The highest readings in each slice of time.
        self.latest = Gauge(0, 0, 0)

    def restart(self) -> None:
        """Note that a new supervisor has started, whose counters begin at 0."""
        if self._last is not None:
            self._last = {}

    def read(self, at: float, readings: Iterable[QueueGauges]) -> None:
        """Add a reading of each queue. One is needed at the warm-up's end, and one after the last reply."""
        queues = {reading.name: reading for reading in readings}
        self.latest = gauge = Gauge(
            sum(queue.depth for queue in queues.values()),
            sum(queue.servers for queue in queues.values()),
            sum(queue.busy for queue in queues.values()),
        )
        if at < self._duration:
            index = int(at / self._width)
            self.gauges[index] = Gauge(*map(max, gauge, self.gauges.get(index, gauge)))
        if at < self._warmup:
            return
        for name, new in queues.items():
            old = new if self._last is None else self._last.get(name, QueueGauges(name))
            usage = self.usage.setdefault(name, QueueUsage())
            usage.server_seconds += new.server_seconds - old.server_seconds
            usage.spawns += new.spawns - old.spawns
            usage.decays += new.decays - old.decays
            usage.reversals += new.reversals - old.reversals
            usage.peak_servers = max(usage.peak_servers, new.servers)
            usage.peak_depth = max(usage.peak_depth, new.depth)
        self._last = {**(self._last or {}), **queues}
