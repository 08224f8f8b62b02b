"""The TARGETWAIT policy.

It spawns for a request that is about to miss the target and that no starting server will take. Where
servers start too slowly for that, it also keeps ahead of demand. It retires servers that sustained demand
does not need.
"""

import itertools
import math

from poolmgr.core.model.queue import Queue
from poolmgr.core.model.request import Request
from poolmgr.core.model.server import Phase
from poolmgr.core.scaling.policy import Plan
from poolmgr.core.scaling.target_wait.burst import Rush
from poolmgr.core.scaling.target_wait.demand import Demand, servers_for
from ubb.durations import format_duration

_NEARLY = 0.95  # of the target
# The share of requests that a pool is sized to leave waiting. It is under 1% to allow for change, but less so
# in a small pool, where one more server is a large part of the cost.
_MISSES, _THRIFT = 0.002, 0.0055
_TICK = 0.25
_MEMORY = 86400.0  # seconds for which a greater burst outweighs a later one
_SEASONED = 20  # completions, before which each one tells much about the service time
_MOST = 1000  # servers in a pool; sizing takes time in proportion
_GLANCE = 0.02  # seconds between looks while a spawn waits for proof of gain
_HOLD, _STARTS = 2.0, 3  # a surplus must last so many seconds, and so many start times more, before a decay


class TargetWaitPolicy:
    def __init__(self, target: float, queue: Queue, now: float) -> None:
        self.target = target
        self._queue = queue
        self._demand = Demand(queue, now)
        self._needed = 0
        self._plan: Plan | None = None
        self._watching = False  # a review is set for when a waiting request will be late
        self._refused = queue.refused
        self._cause = ""  # of the spawn that it plans
        self._rush: Rush | None = None
        self._unproven = False  # it would spawn, but for want of a gain
        self._surplus_since: float | None = None
        self._worst = -math.inf, 0  # of the rushes that slow starts have spoilt: when, and the MIN for it

    def observe(self, queue: Queue, now: float) -> bool:
        return queue.refused != self._refused or (
            not self._watching and queue.waiting.depth > self._covered(queue)
        )

    def review(self, queue: Queue, now: float) -> float:
        demand = self._demand
        if now >= demand.sampled_at + (_TICK if queue.done >= _SEASONED else _GLANCE):
            demand.sample(queue, now)
            self._needed = self._servers_for(demand.load)
        if self._rush is not None and not self._rush.goes_on(queue, self.target, now):
            self._worst, self._rush = self._remedy(now), None
        size = queue.size - queue.census[Phase.DRAINING] - queue.census[Phase.STOPPING]
        due, oldest = self._due(queue), next(iter(queue.waiting), None)
        self._cause = self._pressure(queue, due, now)
        late = bool(self._cause)
        if oldest and not late and self._slow(queue) and size < self._needed:
            self._cause = f"{self._need()}, and servers take {format_duration(queue.start_time)} to start"
        self._watching, self._unproven, self._plan = due is not None, False, None
        if size <= self._needed or late:
            self._surplus_since = None
        elif self._surplus_since is None:
            self._surplus_since = now
        if self._cause:
            rush = self._rush = self._rush or Rush(queue, demand, oldest.queued_at if oldest else now, now)
            self._unproven = not rush.gains.allow(queue, demand.service_time / queue.threads, now)
            if not self._unproven:
                self._plan = Plan(True, now, 0.0)
            elif not rush.gains.futile:
                return now + _GLANCE
        elif self._surplus_since is not None:
            self._plan = Plan(False, self._surplus_since, _HOLD + _STARTS * queue.start_time)
        if self._rush and oldest and self._slow(queue) and queue.census[Phase.STARTING]:
            self._rush.missed |= now - oldest.queued_at > 2 * self.target
        if due is not None and due[0] > now:
            return min(due[0], now + _TICK)
        return now + _TICK if oldest or self._rush or size > queue.min else math.inf

    def plan(self, queue: Queue) -> Plan | None:
        return self._plan

    def resized(self, now: float) -> None:
        if self._plan is not None and self._plan.grow:
            self._plan = None

    def reason(self, queue: Queue, now: float) -> str:
        if self._unproven and self._rush and self._rush.gains.before:
            before = self._rush.gains.before.servers
            return (
                self.restraint() or f"it is measuring whether {queue.size} servers do more than {before} did"
            )
        if queue.waiting.depth and not self._watching and not self._cause:
            return f"the servers now starting will take the {queue.waiting.depth} waiting"
        return self._cause or self._need()

    def restraint(self) -> str | None:
        if not (self._rush and (before := self._rush.gains.before) and (after := self._rush.gains.futile)):
            return None
        return (
            f"more servers bring no more throughput ({after.servers} finish {after.rate:.0f} requests/s, "
            f"and {before.servers} finished {before.rate:.0f}): look for a full CPU or a shared lock"
        )

    def advice(self, queue: Queue, now: float) -> str | None:
        when, least = self._remedy(now)
        if least <= queue.min:
            return None
        return (
            f"servers take {format_duration(queue.start_time)} to start, which was too slow for a burst "
            f"{now - when:.0f} s ago; MIN={least}{' (and a MAX to match)' * (least > queue.max)} "
            "would have met it"
        )

    def _servers_for(self, load: float) -> int:
        if load < 0.01:  # only what is left in the average
            return 0
        share = _MISSES + _THRIFT / max(1.0, load)
        threads = servers_for(min(load, _MOST), self._demand.service_time, self.target, share)
        return math.ceil(threads / self._queue.threads)

    def _slow(self, queue: Queue) -> bool:
        return queue.start_time > self.target / 2

    def _need(self) -> str:
        load = f"demand keeps {max(0.0, self._demand.load) / self._queue.threads:.1f} servers busy"
        return f"{load}, and needs {self._needed} to meet TARGETWAIT={format_duration(self.target)}"

    def _pressure(self, queue: Queue, due: tuple[float, Request] | None, now: float) -> str:
        """Why a server is wanted at once, if one is."""
        refused, self._refused = queue.refused - self._refused, queue.refused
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
                f"with {queue.waiting.depth} waiting; servers start in {format_duration(queue.start_time)}"
            )
        return (
            "the queue is full, and refusing requests" if refused and not queue.census[Phase.STARTING] else ""
        )

    def _covered(self, queue: Queue) -> int:
        """The waiting requests that the starting servers will take within the target."""
        starting, service_time = queue.census[Phase.STARTING] * queue.threads, self._demand.service_time
        return starting and starting * (1 + int(min(self.target / service_time, 1000)) if service_time else 1)

    def _due(self, queue: Queue) -> tuple[float, Request] | None:
        """The oldest request that no server is starting for, and when to spawn one."""
        request = next(itertools.islice(queue.waiting, self._covered(queue), None), None)
        if request is None:
            return None
        allowed = min(self.target, request.deadline - request.queued_at)
        # To spawn any sooner for a slow starter would be for requests that are nearly all served in time.
        lead = queue.start_time if queue.start_time <= allowed / 2 else 0.0
        return request.queued_at + _NEARLY * allowed - lead, request

    def _remedy(self, now: float) -> tuple[float, int]:
        rush, worst = self._rush, self._worst
        if rush is None or not rush.missed or rush.gains.doubted:
            return worst
        clearing = math.ceil(rush.clearing / self._queue.threads)
        least = min(rush.most, max(clearing, self._servers_for(rush.load)))
        return (rush.began, least) if least >= worst[1] or now - worst[0] > _MEMORY else worst
