"""Detecting that another agent or runner is dead, and that this host is overloaded."""

from collections import deque
from statistics import fmean

from poolmgr.batch.definitions.model.agents import Agent


class FailureDetector:
    """Decides when a missed heartbeat means that its sender is dead.

    After a database outage every heartbeat is old. An agent therefore counts only the time during which its
    own cycles have run without a gap.
    """

    def __init__(self) -> None:
        self._watching_since = self._last_cycle = float("-inf")

    def record_cycle(self, now: float, heartbeat: float) -> None:
        if not 0 <= now - self._last_cycle <= 2 * heartbeat:
            self._watching_since = now
        self._last_cycle = now

    def record_outage(self) -> None:
        self._last_cycle = float("-inf")

    def expired(self, beat: float, lease: float) -> bool:
        return self._last_cycle - max(beat, self._watching_since) > lease


_WINDOW = 5.0  # CPU and memory use are averaged over this many seconds.
_HYSTERESIS = 5.0  # An overload ends this many percentage points below its threshold.


class OverloadDetector:
    """Decides when a host is too busy for more work."""

    def __init__(self) -> None:
        self._samples: deque[tuple[float, float, float]] = deque()
        self._overloads: dict[str, float] = {}  # This holds the use at which each overload began.
        self.cpu = self.memory = 0.0

    def add(self, now: float, cpu: float, memory: float) -> None:
        self._samples.append((now, cpu, memory))
        while not 0 <= now - self._samples[0][0] < _WINDOW:
            self._samples.popleft()
        _, self.cpu, self.memory = (fmean(column) for column in zip(*self._samples, strict=True))

    def overload(self, agent: Agent) -> str | None:
        reasons = []
        for name, use, threshold in (
            ("CPU", self.cpu, agent.cpu_threshold),
            ("memory", self.memory, agent.memory_threshold),
        ):
            lower = threshold and max(threshold - _HYSTERESIS, threshold / 2)
            if threshold and lower and use > (lower if name in self._overloads else threshold):
                began = self._overloads.setdefault(name, use)
                reasons.append(f"{name} use reached {began:.0f}%, against a threshold of {threshold:g}%")
            else:
                self._overloads.pop(name, None)
        return " and ".join(reasons) or None
