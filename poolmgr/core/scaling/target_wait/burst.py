"""A stretch of time in which a queue's servers cannot keep up.

Whether more servers still bring more throughput.

In a burst every server is busy, so completions measure what the pool can do. It may about double, and then
double again as soon as a few completions show that requests take about as long as they did. If they take
much longer, either the servers are in each other's way or the work has changed; half a step tells which.
That needs enough completions before and after, and where those would take too long, the pool just grows.
A verdict on brief trials is checked once more, and then stands until the throughput changes.
"""

import math
from typing import NamedTuple

from poolmgr.core.model.entities import Queue
from poolmgr.core.scaling.target_wait.demand import Demand
from poolmgr.core.values import Phase

_CALM = 1.0  # seconds with a server to spare that end it


class Burst:
    def __init__(self, queue: Queue, demand: Demand, began: float, now: float) -> None:
        self.began = began
        self.probe = ThroughputProbe(queue, now)
        self.missed = False  # requests waited far too long for servers that were starting
        self.load = 0.0  # on average
        self.most = 0  # requests at once
        self._demand = demand
        self._offered = demand.offered
        self._pressed_at = now
        self._steepest = 0.0

    @property
    def clearing(self) -> int:
        """The fewest servers that would have cleared its steepest part in time."""
        return math.ceil(self._steepest)

    def goes_on(self, queue: Queue, target: float, now: float) -> bool:
        if now - self._pressed_at > _CALM:
            return False
        if not queue.dispatch.free:
            self._pressed_at = now
        self.most = max(self.most, queue.depth + queue.phase_counts[Phase.SERVING] - len(queue.dispatch.free))
        work, seconds = self._demand.offered - self._offered, self._demand.sampled_at - self.began
        if seconds > 0:
            self.load = work / seconds
            self._steepest = max(self._steepest, work / (seconds + target))
        return True


_STEP = 4  # servers that may be added at once, however small the pool
_LEAP, _SLOW = 20, 1.0  # and where each step costs a start of more than so many seconds
_WHOLE, _HALF, _WAIT = 1.0, 0.5, 0.0  # shares of a step
_FEW, _ENOUGH = 3, 100  # completions
_ALIKE, _SLOWER = 1.5, 2.5  # times as long as requests took
_PATIENCE = 30.0  # seconds that a trial may take
_CLEAR, _NONE = 0.7, 0.25  # gains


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

    def gain_over(self, other: "Trial") -> float:
        """1 is in proportion to the servers added."""
        return (self.rate / other.rate - 1) / (self.servers / other.servers - 1)


class ThroughputProbe:
    """For the length of one burst."""

    def __init__(self, queue: Queue, now: float) -> None:
        self.before: Trial | None = None
        self.saturated_trial: Trial | None = None  # the trial that showed no gain
        self.saw_saturation = False  # there has been such a trial
        self._first = Trial(0, 0, 0.0)  # the pool as the burst found it
        self._usual = 0.0  # the service time that this pool is known to manage
        self._ceiling = 0
        self._up_at = now  # when the latest step's servers should be ready
        self._mark: tuple[float, int] | None = None  # the start of the trial

    def allow(self, queue: Queue, service_time: float, now: float) -> bool:
        """Whether the queue may have another server."""
        if not self._usual:
            self._first = Trial(queue.size, queue.size, service_time)
            self._usual = service_time * (1 + 1 / max(1, queue.stats.done))  # a mean of few may well be low
        if queue.size < self._ceiling:
            self._up_at, self._mark = now + queue.lifecycle.start_time, None
            return True
        if now < self._up_at:
            return False
        began, done = self._mark = self._mark or (now, queue.stats.done)
        trial = Trial(queue.size, queue.stats.done - done, now - began)
        if queue.size >= queue.max:  # there is no step left to try, but an operator should know
            if trial.done >= trial.enough and self._first.rate and trial.servers >= 1.5 * self._first.servers:
                self.before, self._mark = self._first, None
                self._conclude(trial if trial.gain_over(self._first) <= _NONE else None)
            return self.saturated_trial is None
        share = self._judge(trial)
        if not share:
            if self.saturated_trial is trial or (self.saturated_trial and trial.seconds >= _PATIENCE):
                self._mark = None
            return False
        step = max(queue.size, _LEAP if queue.lifecycle.start_time > _SLOW else _STEP)
        self._ceiling = min(queue.max, queue.size + int(share * step))
        self.before, self.saturated_trial, self._mark, self._up_at = (
            trial,
            None,
            None,
            now + queue.lifecycle.start_time,
        )
        return True

    def _conclude(self, saturated_trial: Trial | None) -> None:
        self.saturated_trial = saturated_trial
        self.saw_saturation |= saturated_trial is not None

    def _judge(self, trial: Trial) -> float:
        """The share of a step that the pool may take."""
        before = self.before
        if before is None or not 0 < before.servers < trial.servers:
            return _WHOLE
        if self.saturated_trial:
            changed = not 0.5 < trial.rate / self.saturated_trial.rate < 2
            return _HALF if trial.seconds >= _PATIENCE and (changed or before.seconds < _PATIENCE) else _WAIT
        # One completion is not counted, since a trial that ends on a completion flatters itself.
        took = trial.servers * trial.seconds / (trial.done - 1) if trial.done > 1 else math.inf
        if took < _SLOWER * self._usual:
            return _WHOLE if took < _ALIKE * self._usual else _HALF
        in_turns = self._usual * trial.servers  # the worst that they could do to each other
        if trial.done > _FEW and took > _SLOWER * in_turns:
            self._usual = took
            return _WHOLE
        if trial.done < trial.enough or not trial.rate:
            too_long = trial.seconds * trial.enough > (trial.done + 1) * _PATIENCE
            return _WHOLE if too_long else _WAIT
        if before.done < before.enough:
            return _HALF
        gain = trial.gain_over(before)
        if gain > _CLEAR:
            self._usual = trial.servers / trial.rate
            return _WHOLE
        if gain > _NONE:
            return _HALF
        self._conclude(trial)
        return _WAIT
