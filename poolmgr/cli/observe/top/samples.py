"""Samples of a domain's status, and the rates and percentiles between two samples."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from poolmgr.histogram import Histogram


class ProcessUsage(NamedTuple):
    cpu_seconds: float
    rss: int


@dataclass(frozen=True)
class StatusSample:
    at: float
    status: dict[str, Any]
    usage: Mapping[int, ProcessUsage]  # by pid

    @cached_property
    def queues(self) -> dict[str, dict[str, Any]]:
        return {queue["name"]: queue for queue in self.status["queues"]}


@dataclass(frozen=True)
class Interval:
    """The time between two samples of one supervisor. A figure that they cannot give is None."""

    first: StatusSample
    last: StatusSample

    @property
    def seconds(self) -> float:
        return self.last.at - self.first.at

    def rate(self, name: str) -> float | None:
        if not self._covers(name):
            return None
        done: int = self.last.queues[name]["done"] - self.first.queues[name]["done"]
        return max(0, done) / self.seconds

    def percentile(self, name: str, histogram: str, percent: float) -> float | None:
        if not self._covers(name):
            return None
        old, new = (end.queues[name][histogram] for end in (self.first, self.last))
        return Histogram.from_json(new, since=old).percentile(percent)

    def cpu(self, pid: int) -> float | None:
        """Return the share of one core that a process used."""
        old, new = self.first.usage.get(pid), self.last.usage.get(pid)
        if old is None or new is None or not self.seconds:
            return None
        return max(0.0, new.cpu_seconds - old.cpu_seconds) / self.seconds

    def _covers(self, name: str) -> bool:
        return self.seconds > 0 and name in self.first.queues and name in self.last.queues
