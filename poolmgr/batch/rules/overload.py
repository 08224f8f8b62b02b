"""Whether a host is too busy for more work."""

from collections import deque
from statistics import fmean

from poolmgr.batch.definitions.model.agents import Agent

WINDOW = 5.0  # seconds over which use is averaged
_RELIEF = 5.0  # points below a threshold, at which an overload ends


class OverloadDetector:
    def __init__(self) -> None:
        self._samples: deque[tuple[float, float, float]] = deque()
        self._over: dict[str, float] = {}  # the use at which each overload began
        self.cpu = self.memory = 0.0

    def add(self, now: float, cpu: float, memory: float) -> None:
        self._samples.append((now, cpu, memory))
        while not 0 <= now - self._samples[0][0] < WINDOW:
            self._samples.popleft()
        _, self.cpu, self.memory = (fmean(column) for column in zip(*self._samples, strict=True))

    def overload(self, agent: Agent) -> str | None:
        reasons = []
        for name, use, threshold in (
            ("CPU", self.cpu, agent.cpu_threshold),
            ("memory", self.memory, agent.memory_threshold),
        ):
            relief = threshold and max(threshold - _RELIEF, threshold / 2)
            if threshold and relief and use > (relief if name in self._over else threshold):
                began = self._over.setdefault(name, use)
                reasons.append(f"{name} use reached {began:.0f}%, against a threshold of {threshold:g}%")
            else:
                self._over.pop(name, None)
        return " and ".join(reasons) or None
