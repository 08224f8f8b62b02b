"""The TARGETWAIT policy.

It spawns for a request that is about to miss the target and that no starting server will take. Where
servers start too slowly for that, it also keeps ahead of demand. It retires servers that sustained demand
does not need.
"""

import itertools
import math

from poolmgr.core.demand import Demand, servers_for
from poolmgr.core.gains import Gains
from poolmgr.core.policy import Plan
from poolmgr.core.queue import Queue
from poolmgr.core.server import Phase

_NEARLY = 0.9  # of the target
_MISSES = 0.003  # the share of requests that a pool is sized to leave waiting; under 1%, to allow for change
_TICK = 0.25
_GLANCE = 0.02  # seconds between looks while a spawn waits for proof of gain
_HOLD = 2.0  # seconds of surplus before a decay, and four start times more


class TargetWaitPolicy:
    def __init__(self, target: float, queue: Queue, now: float) -> None:
        self.target = target
        self._demand = Demand(queue, now)
        self._sampled_at = now
        self._needed = 0
        self._plan: Plan | None = None
        self._watching = False  # a review is set for when a waiting request will be late
        self._gains: Gains | None = None
        self._emptied = 0
        self._unproven = False
        self._surplus_since: float | None = None
        self._backlog = now, 0.0  # when it began, and the work offered until then
        self._rush = 0.0  # the servers that its steepest stretch would have needed
        self._remedy: tuple[float, int] | None = None  # when slow starts last cost the target, and what MIN

    def observe(self, queue: Queue, now: float) -> bool:
        return not self._watching and queue.waiting.depth > self._covered(queue)

    def review(self, queue: Queue, now: float) -> float:
        demand = self._demand
        if now >= self._sampled_at + _TICK:
            self._sampled_at = now
            demand.sample(queue, now)
            self._needed = self._servers_for(demand.load)
        self._follow_backlog(queue, now)
        size = queue.size - queue.census[Phase.DRAINING] - queue.census[Phase.STOPPING]
        due = self._due(queue)
        late = due is not None and due <= now
        behind = self._slow(queue) and size < self._needed and queue.waiting.depth > 0
        self._watching = due is not None
        self._unproven = False
        if size <= self._needed or late:
            self._surplus_since = None
        elif self._surplus_since is None:
            self._surplus_since = now
        if late or behind:
            self._unproven = not (self._gains is None or self._gains.allow(queue, now))
            self._plan = None if self._unproven else Plan(True, now, 0.0)
            if self._unproven and self._gains and not self._gains.futile:
                return now + _GLANCE
        elif self._surplus_since is not None:
            self._plan = Plan(False, self._surplus_since, _HOLD + 4 * queue.start_time)
        else:
            self._plan = None
        if due is not None and not late:
            return min(due, now + _TICK)
        return now + _TICK if queue.waiting.depth or size > queue.min else math.inf

    def plan(self, queue: Queue) -> Plan | None:
        return self._plan

    def resized(self, now: float) -> None:
        if self._plan is not None and self._plan.grow:
            self._plan = None

    def reason(self, queue: Queue, now: float) -> str:
        target = f"TARGETWAIT={_shown(self.target)}"
        gains = self._gains
        if self._unproven and gains and gains.before:
            before, after = gains.before, gains.futile
            if after is None:
                return f"it is measuring whether {queue.size} servers do more than {before.servers} did"
            return (
                f"more servers bring no more throughput ({after.servers} finish {after.rate:.3g} requests/s, "
                f"and {before.servers} finished {before.rate:.3g}): look for a full CPU or a shared lock"
            )
        due = self._due(queue)
        if due is not None and due <= now:
            waited = now - due + self._patience(queue)
            return (
                f"a request has waited {_shown(waited)} of {target}, with {queue.waiting.depth} waiting; "
                f"servers start in {_shown(queue.start_time)}"
            )
        if queue.waiting.depth and due is None:
            return f"the servers now starting will take the {queue.waiting.depth} waiting"
        load = max(0.0, self._demand.load)
        return f"demand keeps {load:.1f} servers busy, and needs {self._needed} to meet {target}"

    def advice(self, queue: Queue, now: float) -> str | None:
        if self._remedy is None or self._remedy[1] <= queue.min:
            return None
        when, least = self._remedy
        return (
            f"servers take {_shown(queue.start_time)} to start, which was too slow for a burst "
            f"{now - when:.0f} s ago; MIN={least}{' (and a MAX to match)' * (least > queue.max)} "
            "would have met it"
        )

    def _servers_for(self, load: float) -> int:
        """Below a hundredth of a server, demand is only what is left in the average."""
        return servers_for(load, self._demand.service_time, self.target, _MISSES) if load > 0.01 else 0

    def _slow(self, queue: Queue) -> bool:
        return queue.start_time > self.target / 2

    def _patience(self, queue: Queue) -> float:
        """Spawning any sooner for a slow starter would be for requests that are nearly all served in time."""
        return _NEARLY * self.target - (0.0 if self._slow(queue) else queue.start_time)

    def _covered(self, queue: Queue) -> int:
        """The waiting requests that the starting servers will take within the target."""
        starting, service_time = queue.census[Phase.STARTING], self._demand.service_time
        return starting and starting * (1 + int(min(self.target / service_time, 1000)) if service_time else 1)

    def _due(self, queue: Queue) -> float | None:
        """When a server should be spawned for the oldest request that none is starting for."""
        request = next(itertools.islice(queue.waiting, self._covered(queue), None), None)
        return None if request is None else request.queued_at + self._patience(queue)

    def _follow_backlog(self, queue: Queue, now: float) -> None:
        oldest = next(iter(queue.waiting), None)
        if oldest is None or queue.waiting.emptied != self._emptied:
            self._gains = None
        if oldest is None:
            return
        if self._gains is None:
            self._gains, self._emptied = Gains(queue, now), queue.waiting.emptied
            self._backlog, self._rush = (oldest.queued_at, self._demand.offered), 0.0
        began, before = self._backlog
        work, seconds = self._demand.offered - before, max(self._sampled_at - began, _TICK)
        self._rush = max(self._rush, work / (seconds + self.target))
        if self._slow(queue) and queue.census[Phase.STARTING] and now - oldest.queued_at > 2 * self.target:
            self._remedy = began, max(math.ceil(self._rush), self._servers_for(work / seconds))


def _shown(seconds: float) -> str:
    return f"{seconds * 1000:.0f}ms" if 0.001 <= seconds < 1 else f"{seconds:.3g}s"
