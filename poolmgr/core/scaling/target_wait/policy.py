"""The TARGETWAIT policy.

It spawns for a request that is about to miss the target and that no starting server will take. Where
servers start too slowly for that, it also keeps ahead of demand. It retires servers that sustained demand
does not need. It counts in slots, and a micro-batch's wait counts from when the batch could have started.
"""

import itertools
import math

from poolmgr.core.model.entities import Queue, Request
from poolmgr.core.model.policy import Plan
from poolmgr.core.scaling.slots import slots_wanted, waiting_for_slots
from poolmgr.core.scaling.target_wait.burst import Burst
from poolmgr.core.scaling.target_wait.demand import Demand, servers_for
from poolmgr.core.values import Phase
from ubb.durations import format_duration

_NEARLY = 0.95  # a spawn is due when a request has waited this share of the target
# The share of requests that a pool is sized to leave waiting. It is under 1% to allow for change, but less so
# in a small pool, where one more server is a large part of the cost.
_MISSES, _SMALL_POOL_ALLOWANCE = 0.002, 0.0055
_TICK = 0.25
_MEMORY = 86400.0  # seconds for which a greater burst outweighs a later one
_MIN_SAMPLES = 20  # completions, before which each one tells much about the service time
_MAX_POOL = 1000  # servers in a pool
_PROBE_INTERVAL = 0.02  # seconds between reviews while a spawn waits for proof of gain
_HOLD, _STARTS = 2.0, 3  # a surplus must last so many seconds, and so many start times more, before a decay


class TargetWaitPolicy:
    def __init__(self, target: float, queue: Queue, now: float) -> None:
        self.target = target
        self._queue = queue
        self._demand = Demand(queue, now)
        self._needed = 0
        self._plan: Plan | None = None
        self._watching = False  # a review is set for when a waiting request will be late
        self._refused = queue.stats.refused
        self._cause = ""  # the reason for the planned spawn
        self._burst: Burst | None = None
        self._unproven = False  # it would spawn, but the last step has not yet shown a gain
        self._surplus_since: float | None = None
        self._worst = -math.inf, 0  # the worst burst missed through slow starts: its time, and its MIN

    def observe(self, now: float) -> bool:
        return self._queue.stats.refused != self._refused or (
            not self._watching and slots_wanted(self._queue, math.inf) > self._covered()
        )

    def review(self, now: float) -> float:
        queue = self._queue
        demand = self._demand
        if now >= demand.sampled_at + (_TICK if queue.stats.slots_freed >= _MIN_SAMPLES else _PROBE_INTERVAL):
            demand.sample(queue, self.target, now)
            self._needed = self._servers_for(demand.load)
        if self._burst is not None and not self._burst.continues(queue, self.target, now):
            self._worst, self._burst = self._worst_burst(now), None
        size = queue.size - queue.phase_counts[Phase.DRAINING] - queue.phase_counts[Phase.STOPPING]
        due = self._due()
        since, _ = next(waiting_for_slots(queue), (math.inf, None))
        waits = since <= now and not queue.dispatch.free
        self._cause = self._pressure(due, now)
        late = bool(self._cause)
        if waits and not late and self._starts_slowly() and size < self._needed:
            self._cause = (
                f"{self._need()}, and servers take {format_duration(queue.lifecycle.start_time)} to start"
            )
        self._watching, self._unproven, self._plan = due is not None, False, None
        if size <= self._needed or late:
            self._surplus_since = None
        elif self._surplus_since is None:
            self._surplus_since = now
        if self._cause:
            burst = self._burst = self._burst or Burst(queue, demand, min(since, now), now)
            self._unproven = not burst.probe.allow(queue, demand.service_time / self._slots, now)
            if not self._unproven:
                self._plan = Plan(True, now, 0.0)
            elif not burst.probe.saturated_trial:
                return now + _PROBE_INTERVAL
        elif self._surplus_since is not None:
            self._plan = Plan(False, self._surplus_since, _HOLD + _STARTS * queue.lifecycle.start_time)
        if self._burst and waits and self._starts_slowly() and queue.phase_counts[Phase.STARTING]:
            self._burst.missed |= now - since > 2 * self.target
        if due is not None and due[0] > now:
            # A batch may fill early, or another request may pass it, and then a spawn is due sooner.
            tick = min(_TICK, (_NEARLY - 0.5) * self.target) if queue.dispatch.batches else _TICK
            return min(due[0], now + tick)
        return now + _TICK if queue.depth or self._burst or size > queue.min else math.inf

    def plan(self) -> Plan | None:
        return self._plan

    def resized(self, now: float) -> None:
        if self._plan is not None and self._plan.grow:
            self._plan = None

    def reason(self, now: float) -> str:
        queue = self._queue
        if self._unproven and self._burst and self._burst.probe.before:
            before = self._burst.probe.before.servers
            return (
                self.why_not_growing()
                or f"it is measuring whether {queue.size} servers do more than {before} did"
            )
        if queue.depth and not self._watching and not self._cause:
            return f"the servers now starting will take the {queue.depth} waiting"
        return self._cause or self._need()

    def why_not_growing(self) -> str | None:
        if not (
            self._burst
            and (before := self._burst.probe.before)
            and (after := self._burst.probe.saturated_trial)
        ):
            return None
        unit = "batches" if self._queue.dispatch.batches else "requests"
        return (
            f"more servers bring no more throughput ({after.servers} finish {after.rate:.0f} {unit}/s, "
            f"and {before.servers} finished {before.rate:.0f}): look for a full CPU or a shared lock"
        )

    def advice(self, now: float) -> str | None:
        queue = self._queue
        when, least = self._worst_burst(now)
        if least <= queue.min:
            return None
        return (
            f"servers take {format_duration(queue.lifecycle.start_time)} to start, which was too slow "
            f"for a burst {now - when:.0f} s ago; MIN={least}{' (and a MAX to match)' * (least > queue.max)} "
            "would have met it"
        )

    @property
    def _slots(self) -> int:
        return self._queue.entry.launch.slots

    def _servers_for(self, load: float) -> int:
        if load < 0.01:  # only what is left in the average
            return 0
        share = _MISSES + _SMALL_POOL_ALLOWANCE / max(1.0, load)
        slots = servers_for(min(load, _MAX_POOL * self._slots), self._demand.service_time, self.target, share)
        return math.ceil(slots / self._slots)

    def _starts_slowly(self) -> bool:
        return self._queue.lifecycle.start_time > self.target / 2

    def _need(self) -> str:
        load = f"demand keeps {max(0.0, self._demand.load) / self._slots:.1f} servers busy"
        return f"{load}, and needs {self._needed} to meet TARGETWAIT={format_duration(self.target)}"

    def _pressure(self, due: tuple[float, Request] | None, now: float) -> str:
        """Say why a server is wanted at once, or return "" if none is."""
        queue = self._queue
        refused, self._refused = queue.stats.refused - self._refused, queue.stats.refused
        if due is not None and due[0] <= now:
            request = due[1]
            allowed = request.deadline - request.queued_at
            limit = (
                f"TARGETWAIT={format_duration(self.target)}"
                if self.target <= allowed
                else f"its {format_duration(allowed)} timeout"
            )
            return (
                f"a request has waited {format_duration(now - request.queued_at)} of {limit}, "
                f"with {queue.depth} waiting; servers start in {format_duration(queue.lifecycle.start_time)}"
            )
        return (
            "the queue is full, and refusing requests"
            if refused and not queue.phase_counts[Phase.STARTING]
            else ""
        )

    def _covered(self) -> int:
        """Count the waiting requests that the starting servers will take within the target."""
        starting = self._queue.phase_counts[Phase.STARTING] * self._slots
        service_time = self._demand.service_time
        return starting and starting * (1 + int(min(self.target / service_time, 1000)) if service_time else 1)

    def _due(self) -> tuple[float, Request] | None:
        """Return when to spawn for the oldest request that no server is starting for, and that request."""
        queue = self._queue
        since, request = next(itertools.islice(waiting_for_slots(queue), self._covered(), None), (0.0, None))
        if request is None:
            return None
        allowed = min(self.target, request.deadline - since)
        # If servers start slowly, spawning ahead would mostly be for requests that get served in time.
        lead = queue.lifecycle.start_time if queue.lifecycle.start_time <= allowed / 2 else 0.0
        return since + _NEARLY * allowed - lead, request

    def _worst_burst(self, now: float) -> tuple[float, int]:
        burst, worst = self._burst, self._worst
        if burst is None or not burst.missed or burst.probe.saw_saturation:
            return worst
        clearing = math.ceil(burst.slots_to_clear / self._slots)
        least = min(burst.most, max(clearing, self._servers_for(burst.load)))
        return (burst.began, least) if least >= worst[1] or now - worst[0] > _MEMORY else worst
