"""Bursts, in which a queue's servers cannot keep up, and whether more servers then bring more throughput.

In a burst every server is busy, so completions measure what the pool can do. The pool may about double, and
double again as soon as a few completions show that requests take about as long as before. If they take much
longer, either the servers compete for something or the work has changed. Half a step shows which. That needs
enough completions before and after, and if those would take too long, the pool just grows. A verdict from
brief trials is checked once more, and then stands until the throughput changes.
"""

import math
from typing import NamedTuple

from poolmgr.core.model.entities import Queue
from poolmgr.core.scaling.slots import slots_wanted
from poolmgr.core.scaling.target_wait.demand import Demand
from poolmgr.core.values import Phase

_END_AFTER = 1.0  # a burst ends after so many seconds with a free server


class Burst:
    def __init__(self, queue: Queue, demand: Demand, began: float, now: float) -> None:
        self.began = began
        self.probe = ThroughputProbe(queue, now)
        self.missed = False  # requests waited far too long for servers that were starting
        self.load = 0.0  # the mean over the burst
        self.most = 0  # the most servers that the waiting and running requests would have filled
        self._demand = demand
        self._offered = demand.offered
        self._pressed_at = now
        self._steepest = 0.0

    @property
    def slots_to_clear(self) -> int:
        """The fewest slots that would have cleared its steepest part in time."""
        return math.ceil(self._steepest)

    def continues(self, queue: Queue, target: float, now: float) -> bool:
        if now - self._pressed_at > _END_AFTER:
            return False
        if not queue.dispatch.free:
            self._pressed_at = now
        wanted = math.ceil(slots_wanted(queue, now) / queue.entry.launch.slots)
        self.most = max(self.most, wanted + queue.phase_counts[Phase.SERVING] - len(queue.dispatch.free))
        work, seconds = self._demand.offered - self._offered, self._demand.sampled_at - self.began
        if seconds > 0:
            self.load = work / seconds
            self._steepest = max(self._steepest, work / (seconds + target))
        return True


_STEP = 4  # servers that may be added at once, however small the pool
_LEAP, _SLOW = 20, 1.0  # the step is _LEAP if a start takes more than _SLOW seconds
_WHOLE, _HALF, _WAIT = 1.0, 0.5, 0.0  # shares of a step
_FEW, _ENOUGH = 3, 100  # completions
_ALIKE, _SLOWER = 1.5, 2.5  # ratios of the service time to the usual one
_MAX_TRIAL = 30.0  # seconds that a trial may take
_CLEAR, _NONE = 0.7, 0.25  # a gain above _CLEAR earns a whole step, and one below _NONE earns none


class Trial(NamedTuple):
    servers: int
    done: int
    seconds: float
    slots: int = 1  # of each server

    @property
    def rate(self) -> float:
        return self.done / self.seconds if self.seconds else 0.0

    @property
    def enough(self) -> int:
        return max(_ENOUGH, 2 * self.servers * self.slots)

    def gain_over(self, other: "Trial") -> float:
        """Return the gain in throughput, which is 1 if it is in proportion to the servers added."""
        return (self.rate / other.rate - 1) / (self.servers / other.servers - 1)


class ThroughputProbe:
    """Measures, during one burst, whether each step of growth has raised the throughput."""

    def __init__(self, queue: Queue, now: float) -> None:
        self.before: Trial | None = None
        self.saturated_trial: Trial | None = None  # the trial that showed no gain
        self.saw_saturation = False  # there has been such a trial
        self._first = Trial(0, 0, 0.0)  # the pool as the burst found it
        self._usual = 0.0  # the service time that this pool is known to manage
        self._ceiling = 0
        self._ready_at = now  # when the latest step's servers should be ready
        self._trial_start: tuple[float, int] | None = None  # the start of the trial

    def allow(self, queue: Queue, service_time: float, now: float) -> bool:
        """Return whether the queue may have another server."""
        freed = queue.stats.slots_freed
        if not self._usual:
            self._first = Trial(queue.size, queue.size, service_time)
            self._usual = service_time * (1 + 1 / max(1, freed))  # a mean of few may well be low
        if queue.size < self._ceiling:
            self._ready_at, self._trial_start = now + queue.lifecycle.start_time, None
            return True
        if now < self._ready_at:
            return False
        began, done = self._trial_start = self._trial_start or (now, freed)
        trial = Trial(queue.size, freed - done, now - began, queue.entry.launch.slots)
        if queue.size >= queue.max:  # there is no step left to try, but an operator should know
            if trial.done >= trial.enough and self._first.rate and trial.servers >= 1.5 * self._first.servers:
                self.before, self._trial_start = self._first, None
                self._conclude(trial if trial.gain_over(self._first) <= _NONE else None)
            return self.saturated_trial is None
        share = self._judge(trial)
        if not share:
            if self.saturated_trial is trial or (self.saturated_trial and trial.seconds >= _MAX_TRIAL):
                self._trial_start = None
            return False
        step = max(queue.size, _LEAP if queue.lifecycle.start_time > _SLOW else _STEP)
        self._ceiling = min(queue.max, queue.size + int(share * step))
        self.before, self.saturated_trial, self._trial_start, self._ready_at = (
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
        """Return the share of a step that the pool may take."""
        before = self.before
        if before is None or not 0 < before.servers < trial.servers:
            return _WHOLE
        if self.saturated_trial:
            changed = not 0.5 < trial.rate / self.saturated_trial.rate < 2
            return (
                _HALF if trial.seconds >= _MAX_TRIAL and (changed or before.seconds < _MAX_TRIAL) else _WAIT
            )
        # One completion is not counted, since a trial that ends on a completion overstates its rate.
        took = trial.servers * trial.seconds / (trial.done - 1) if trial.done > 1 else math.inf
        if took < _SLOWER * self._usual:
            return _WHOLE if took < _ALIKE * self._usual else _HALF
        in_turns = self._usual * trial.servers  # the service time if the servers ran strictly one at a time
        if trial.done > _FEW and took > _SLOWER * in_turns:
            self._usual = took
            return _WHOLE
        if trial.done < trial.enough or not trial.rate:
            too_long = trial.seconds * trial.enough > (trial.done + 1) * _MAX_TRIAL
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
