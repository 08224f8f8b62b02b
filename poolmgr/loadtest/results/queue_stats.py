"""What a run's queues did, from readings taken while it went on."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from poolmgr.loadtest.loads.load import Load
from poolmgr.loadtest.results.request_stats import slice_width


class Reading(NamedTuple):
    """Of one queue, under the names that `status` uses. The last four count from the supervisor's start."""

    name: str
    depth: int
    servers: int
    busy: int
    server_seconds: float
    spawns: int
    decays: int
    reversals: int


class Gauge(NamedTuple):
    depth: int
    servers: int
    busy: int


@dataclass
class Usage:
    """Of one queue, after the warm-up."""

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
        self._last: Mapping[str, Reading] | None = None
        self.usage: dict[str, Usage] = {}
        self.gauges: dict[int, Gauge] = {}  # for each slice, the highest sums over the queues
        self.latest = Gauge(0, 0, 0)

    def restart(self) -> None:
        """There is a new supervisor, whose counters began at 0."""
        if self._last is not None:
            self._last = {}

    def read(self, at: float, readings: Iterable[Reading]) -> None:
        """Take one at the end of the warm-up, and one after the last reply."""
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
            old = new if self._last is None else self._last.get(name, Reading(name, 0, 0, 0, 0.0, 0, 0, 0))
            usage = self.usage.setdefault(name, Usage())
            usage.server_seconds += new.server_seconds - old.server_seconds
            usage.spawns += new.spawns - old.spawns
            usage.decays += new.decays - old.decays
            usage.reversals += new.reversals - old.reversals
            usage.peak_servers = max(usage.peak_servers, new.servers)
            usage.peak_depth = max(usage.peak_depth, new.depth)
        self._last = {**(self._last or {}), **queues}
