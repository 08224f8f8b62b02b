"""The `-p` policy.

Depth above high water for `create` seconds without a break asks for one more server. Depth below low
water for `terminate` seconds asks for one fewer. Either change starts the clock again.
"""

import math
from enum import Enum

from poolmgr.config.settings import WaterMarks
from poolmgr.core.model.entities import Queue
from poolmgr.core.model.policy import Plan
from poolmgr.core.values import Phase

_LONG_WAIT = 1.0


class _Zone(Enum):
    BELOW = "below"
    BETWEEN = "between"
    ABOVE = "above"


class WaterMarkPolicy:
    def __init__(self, marks: WaterMarks, reach: bool, queue: Queue, now: float) -> None:
        self._queue = queue
        self.marks = marks
        self.reach = reach
        # An empty queue never asks for a server, even if it "reaches" a high water of 0.
        self._threshold = max(1, marks.high if reach else marks.high + 1)
        self._zone = _Zone.BETWEEN
        self._since = now

    def observe(self, now: float) -> bool:
        level = self._level()
        if level >= self._threshold:
            zone = _Zone.ABOVE
        else:
            zone = _Zone.BELOW if level < self.marks.low else _Zone.BETWEEN
        if zone is self._zone:
            return zone is _Zone.ABOVE and self.marks.create == 0
        self._zone, self._since = zone, now
        return True

    def review(self, now: float) -> float:
        self.observe(now)
        return math.inf

    def plan(self) -> Plan | None:
        if self._zone is _Zone.BELOW:
            return Plan(False, self._since, self.marks.terminate)
        if self._zone is _Zone.ABOVE and not self._covered():
            return Plan(True, self._since, self.marks.create)
        return None

    def resized(self, now: float) -> None:
        self._since = now

    def reason(self, now: float) -> str:
        marks = self.marks
        level = f"{'load' if marks.load else 'depth'} {self._level()}"
        above = "at or above" if self.reach else "above"
        if self._zone is _Zone.BELOW:
            return f"{level} has been below low water {marks.low} for {now - self._since:.1f} s"
        if self._zone is _Zone.BETWEEN:
            return f"{level} is neither {above} high water {marks.high} nor below low water {marks.low}"
        if self._covered():
            return f"{level} is {above} high water {marks.high}, but the servers now starting will cover that"
        return f"{level} has been {above} high water {marks.high} for {now - self._since:.1f} s"

    def why_not_growing(self) -> str | None:
        return None

    def advice(self, now: float) -> str | None:
        oldest = self._queue.dispatch.waiting.oldest
        if oldest is None or self._zone is _Zone.ABOVE or now - oldest.queued_at < _LONG_WAIT:
            return None
        waited = now - oldest.queued_at
        return f"a request has waited {waited:.0f} s, but -p sees only depth; TARGETWAIT sees waits"

    def _level(self) -> int:
        return self._queue.dispatch.waiting.load if self.marks.load else self._queue.depth

    def _covered(self) -> bool:
        """Return whether enough servers are starting. With no creation lag, each counts for one request."""
        if self.marks.create:
            return False
        depth = self._queue.depth
        return self._level() * (depth - self._queue.phase_counts[Phase.STARTING]) < self._threshold * depth
