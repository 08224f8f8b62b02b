"""Whether more servers still bring more throughput.

In a rush every server is busy, so completions measure what the pool can do. It may about double, and then
double again as soon as a few completions show that requests take about as long as they did. If they take
much longer, either the servers are in each other's way or the work has changed; half a step tells which.
That needs enough completions before and after, and where those would take too long, the pool just grows.
A verdict on brief trials is checked once more, and then stands until the throughput changes.
"""

import math
from typing import NamedTuple

from poolmgr.core.queue import Queue
from poolmgr.core.server import Phase

_STEP = 4  # servers that may be added at once, however small the pool
_LEAP, _SLOW = 20, 1.0  # and where each step costs a start of more than so many seconds
_ENOUGH = 100  # completions
_ALIKE, _SLOWER = 1.5, 2.5  # times as long as requests took
_PATIENCE = 30.0  # seconds that a trial may take
_CLEAR, _NONE = 0.7, 0.25  # gains, where 1 is in proportion to the servers added


class Trial(NamedTuple):
    servers: int
    done: int
    seconds: float

    @property
    def rate(self) -> float:
        return self.done / self.seconds if self.seconds else 0.0

    @property
    def enough(self) -> int:
        return max(_ENOUGH, 2 * self.servers)


class Gains:
    """For the length of one rush."""

    def __init__(self, queue: Queue, now: float) -> None:
        self.before: Trial | None = None
        self.futile: Trial | None = None  # the trial that showed no gain
        self._usual = 0.0  # the service time that this pool is known to manage
        self._ceiling = 0
        self._mark = now, queue.done

    def allow(self, queue: Queue, service_time: float, now: float) -> bool:
        """Whether the queue may have another server."""
        if not self._usual:  # a mean of few is given the benefit of the doubt
            self._usual = service_time * (1 + 1 / max(1, queue.done))
        if queue.size < self._ceiling or (self.before and queue.census[Phase.STARTING]):
            self._mark = now, queue.done
            return queue.size < self._ceiling
        trial = Trial(queue.size, queue.done - self._mark[1], now - self._mark[0])
        share = self._judge(trial)
        if not share:
            if self.futile is trial or (self.futile and trial.seconds >= _PATIENCE):
                self._mark = now, queue.done
            return False
        step = max(queue.size, _LEAP if queue.start_time > _SLOW else _STEP)
        self._ceiling = min(queue.max, queue.size + int(share * step))
        self.before, self.futile, self._mark = trial, None, (now, queue.done)
        return True

    def _judge(self, trial: Trial) -> float:
        """The share of a step that the pool may take."""
        before = self.before
        if before is None or not 0 < before.servers < trial.servers:
            return 1
        if self.futile:
            changed = not 0.5 < trial.rate / self.futile.rate < 2
            return 0.5 * (trial.seconds >= _PATIENCE and (changed or before.seconds < _PATIENCE))
        # One completion is not counted, since a trial that ends on a completion flatters itself.
        took = trial.servers * trial.seconds / (trial.done - 1) if trial.done > 1 else math.inf
        if took < _SLOWER * self._usual:
            return 1 if took < _ALIKE * self._usual else 0.5
        if trial.done < trial.enough or not trial.rate:
            return trial.seconds * trial.enough > (trial.done + 1) * _PATIENCE  # it would take too long
        if before.done < before.enough:
            return 0.5
        gain = (trial.rate / before.rate - 1) / (trial.servers / before.servers - 1)
        if gain > _CLEAR:
            self._usual = trial.servers / trial.rate
            return 1
        if gain > _NONE:
            return 0.5
        self.futile = trial
        return 0
