"""Whether more servers still bring more throughput.

While a backlog lasts, every server is busy, so completions measure what the pool can do. It may about
double, and must then show a gain before it doubles again. A clear gain counts at once. No gain counts
only on enough completions both before and after, and where those would take too long, the pool just grows.
"""

from typing import NamedTuple

from poolmgr.core.queue import Queue
from poolmgr.core.server import Phase

_STEP = 4  # servers that may be added at once, however small the pool
_FEW, _ENOUGH = 4, 50  # completions
_PATIENCE = 10.0  # seconds that a measurement may take


class Trial(NamedTuple):
    servers: int
    done: int
    seconds: float

    @property
    def rate(self) -> float:
        return self.done / self.seconds if self.seconds else 0.0

    @property
    def enough(self) -> int:
        return max(_ENOUGH, 3 * self.servers)


class Gains:
    """For the length of one backlog."""

    def __init__(self, queue: Queue, now: float) -> None:
        self.before: Trial | None = None
        self.futile: Trial | None = None  # the trial that showed no gain
        self._ceiling = 0
        self._mark = now, queue.done

    def allow(self, queue: Queue, now: float) -> bool:
        """Whether the queue may have another server."""
        if queue.size < self._ceiling or (queue.census[Phase.STARTING] and self.before and self.before.done):
            self._mark = now, queue.done
            return queue.size < self._ceiling
        trial = Trial(queue.size, queue.done - self._mark[1], now - self._mark[0])
        if not self._passes(trial):
            if self.futile is trial or (self.futile and trial.seconds >= _PATIENCE):
                self._mark = now, queue.done
            return False
        self.before, self.futile, self._mark = trial, None, (now, queue.done)
        self._ceiling = queue.size + max(queue.size, _STEP)
        return True

    def _passes(self, trial: Trial) -> bool:
        before = self.before
        if self.futile:  # until the work itself changes
            return trial.seconds >= _PATIENCE and not 0.5 < trial.rate / self.futile.rate < 2
        if before is None or not before.done or trial.servers <= before.servers:
            return True
        gain = (trial.rate / before.rate - 1) / (trial.servers / before.servers - 1)  # 1 is in proportion
        if trial.done < trial.enough:
            too_slow = trial.seconds * trial.enough > (trial.done + _FEW) * _PATIENCE
            return too_slow or (trial.done >= _FEW and gain >= 0.5)
        if gain < 0.25 and before.done >= before.enough and trial.rate:
            self.futile = trial
        return self.futile is None
