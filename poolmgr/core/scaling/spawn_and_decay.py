"""When a pool grows or shrinks. This carries out each queue's policy, within MIN, MAX and MAXSERVERS.

Only an idle server decays. Servers with several slots share the requests and are seldom idle, so the least
used is first marked as spare. It then drains, but still takes any request that the others have no slot for.
"""

import math
from collections.abc import Sized

from poolmgr.config.settings import Entry, Settings
from poolmgr.core.lifecycle.manager import ServerManager
from poolmgr.core.model.entities import Pool, Queue, Server
from poolmgr.core.model.policy import Plan, Policy
from poolmgr.core.model.registry import Registry
from poolmgr.core.scaling.slots import slots_used, slots_without
from poolmgr.core.scaling.target_wait.policy import TargetWaitPolicy
from poolmgr.core.scaling.watermarks import WaterMarkPolicy
from poolmgr.core.shell import Shell
from poolmgr.core.timers import Timers
from poolmgr.core.values import LEAVING, Phase, Role

_SERVING = Phase.SERVING
_SAME_LINE = 0.1  # seconds within which steps in one direction share a line of history
_RECHECK = 1.0  # seconds between tries of a spawn that is held up


def policy_for(queue: Queue, entries: list[Entry], settings: Settings, now: float) -> Policy | None:
    """Return the policy that a queue's entries ask for. An unchanged policy is kept, with its clock."""
    marks = next((entry.spawn for entry in entries if entry.spawn and entry.rqaddr), None)
    target = next((entry.target_wait for entry in entries if entry.target_wait and entry.rqaddr), None)
    old = queue.lifecycle.policy
    if target is not None:
        policy = old if isinstance(old, TargetWaitPolicy) else TargetWaitPolicy(target, queue, now)
        policy.target = target
        return policy
    if isinstance(old, WaterMarkPolicy) and (old.marks, old.reach) == (marks, settings.reach):
        return old
    return None if marks is None else WaterMarkPolicy(marks, settings.reach, queue, now)


class Scaler:
    def __init__(
        self, registry: Registry, manager: ServerManager, active_drains: Sized, timers: Timers, shell: Shell
    ) -> None:
        self._registry = registry
        self._manager = manager
        self._active_drains = active_drains
        self._timers = timers
        self._shell = shell
        self._held: dict[Queue, None] = {}

    def watch(self, queue: Queue, now: float) -> None:
        """Note that a queue's depth has changed."""
        policy = queue.lifecycle.policy
        if policy is None:
            return
        if not policy.observe(now) and queue.phase_counts[_SERVING]:
            return
        plan = policy.plan()
        if not (queue in self._held and plan and plan.grow and plan.at <= now):
            self.wake(queue, now)

    def wake(self, queue: Queue, now: float) -> None:
        """Review a queue once the current events have all been handled."""
        self._timers.set(queue, now, self._review)

    def wake_held(self, now: float) -> None:
        """Review the queues that could not grow, since a server has gone. Those with no server go first."""
        for queue in sorted(self._held, key=lambda queue: queue.size > 0):
            self.wake(queue, now)

    def forget(self, queue: Queue) -> None:
        self._timers.clear(queue)
        self._timers.clear((queue,))
        self._held.pop(queue, None)

    def spawn(self, queue: Queue, reason: str, now: float) -> bool:
        """Add a server, unless `why_cannot_spawn` gives a reason."""
        pool = self._with_room(queue)
        if pool is None or self.why_cannot_spawn(queue):
            return False
        self._record_resize("spawn", queue, +1, reason, now)
        self._manager.start(pool, Role.MEMBER, now)
        return True

    def why_cannot_spawn(self, queue: Queue) -> str | None:
        """Say why a queue cannot have another server now, or return None if it can."""
        pool = self._with_room(queue)
        if pool is None:
            if not any(pool.active for pool in queue.pools):
                return "its servers are stopped"
            dead = queue.phase_counts[Phase.DEAD]
            return f"it is at MAX={queue.max}" + (f", counting {dead} dead" if dead else "")
        if self._at_max_servers() and (
            queue.size or not self._active_drains
        ):  # or a drain could wait for ever
            return (
                f"the domain is at MAXSERVERS={self._registry.settings.max_servers}, with every MIN reserved"
            )
        return self._shell.memory_shortage() if queue.size else None

    def pools_above_min(self, queue: Queue) -> list[Pool]:
        """Return the queue's pools that are above MIN."""
        return [pool for pool in queue.pools if pool.alive > pool.effective_min]

    def decay_at(self, queue: Queue, plan: Plan) -> tuple[Server, float] | None:
        """Return the server that a decay would retire, and when, or None while there is none."""
        spare = self.pools_above_min(queue)
        for pool in spare:
            for server in pool.members:
                if server.phase is Phase.BACKOFF and not queue.depth:
                    return server, plan.at
        idle = next(
            (server for server in queue.dispatch.free if not server.busy and server.pool in spare), None
        )
        if idle is None:
            return None
        if queue.phase_counts[Phase.SERVING] > 1:
            return idle, plan.at
        if queue.phase_counts[Phase.STARTING]:
            return None
        needed_at = queue.dispatch.batch_due if queue.depth else idle.dispatch.idle_since
        return idle, max(plan.at, needed_at + plan.lag)

    def _review(self, queue: Queue, now: float) -> None:
        queue.lifecycle.decay_pending = False
        held = queue in self._held
        self._held.pop(queue, None)
        policy = queue.lifecycle.policy
        if policy is None or queue.closed:
            self._mark_spare(queue, due=False)
            return
        if (again := policy.review(now)) != math.inf:
            self._timers.set((queue,), again, lambda owner, now: self.wake(owner[0], now))
        plan = policy.plan()
        self._mark_spare(queue, due=plan is not None and not plan.grow and plan.at <= now)
        unserved = queue.depth and not queue.phase_counts[Phase.SERVING]
        if unserved and not any(pool.alive for pool in queue.pools):
            self._grow(queue, "a request is waiting and no server is running", held, now)
        elif plan is None:
            if cause := policy.why_not_growing():
                self._hold(queue, cause, held, now)
        elif plan.at > now:
            self._timers.set(queue, plan.at, self._review)
        elif plan.grow:
            self._grow(queue, policy.reason(now), held, now)
        elif self.pools_above_min(queue):
            self._shrink(queue, plan, policy.reason(now), now)

    def _mark_spare(self, queue: Queue, *, due: bool) -> None:
        """While a decay is due, keep one server with several slots draining, if the others have room."""
        if all(pool.entry.launch.slots == 1 for pool in queue.pools):
            return
        pools = self.pools_above_min(queue) if due and queue.phase_counts[_SERVING] > 1 else []
        able = (server for server in queue.servers if server.phase is _SERVING and server.pool in pools)
        chosen = min(able, key=lambda server: (not server.dispatch.spare, server.dispatch.used), default=None)
        for server in queue.servers:
            server.dispatch.spare = server is chosen and slots_used(queue) <= slots_without(queue, server)

    def _grow(self, queue: Queue, reason: str, held: bool, now: float) -> None:
        if self.spawn(queue, reason, now):
            return
        self._hold(queue, f"{self.why_cannot_spawn(queue)}: {reason}", held, now)
        self._timers.set(queue, now + _RECHECK, self._review)
        if not queue.size and self._at_max_servers():
            self._make_room(queue, now)

    def _hold(self, queue: Queue, cause: str, already: bool, now: float) -> None:
        self._held[queue] = None
        if not already:
            message = f"{queue.name} cannot grow, because {cause}"
            queue.stats.history.append((now, message))
            self._shell.log("warning", "spawn_held", message, queue=queue.name)

    def _shrink(self, queue: Queue, plan: Plan, reason: str, now: float) -> None:
        choice = self.decay_at(queue, plan)
        if choice is None:
            queue.lifecycle.decay_pending = True
        elif choice[1] > now:
            self._timers.set(queue, choice[1], self._review)
        else:
            self._record_resize("decay", queue, -1, reason, now)
            self._manager.retire(choice[0], now)

    def _make_room(self, starved: Queue, now: float) -> None:
        """A pool with MIN=0 has nothing reserved, so the pool furthest above its MIN gives up a server."""
        if any(server.phase in LEAVING for server in self._registry.servers):
            return
        donors = [
            pool
            for pool in self._registry.pools.values()
            if pool.alive > pool.effective_min
            and (pool.alive > 1 or any(s.state == "idle" for s in pool.members))
        ]
        if donors:
            donor = max(donors, key=lambda pool: pool.alive - pool.effective_min)
            alive = (server for server in donor.members if server.phase is not Phase.DEAD)
            server = min(alive, key=lambda server: (server.busy, server.dispatch.idle_since))
            self._record_resize(
                "decay", server.queue, -1, f"{starved.name} needs its place under MAXSERVERS", now
            )
            self._manager.retire(server, now)

    def _record_resize(self, event: str, queue: Queue, step: int, reason: str, now: float) -> None:
        before = sum(pool.alive for pool in queue.pools)
        message = f"{queue.name} {before} -> {before + step} servers: {reason}"
        resizes, history = queue.stats.resizes, queue.stats.history
        if (
            step == resizes.last_step
            and history
            and history[-1] is resizes.line
            and now - history[-1][0] < _SAME_LINE
        ):
            history.pop()
        else:
            resizes.size_before_line = before
        resizes.line = now, f"{queue.name} {resizes.size_before_line} -> {before + step} servers: {reason}"
        history.append(resizes.line)
        resizes.count(step)
        self._shell.log("info", event, message, queue=queue.name, servers=before + step, depth=queue.depth)
        if queue.lifecycle.policy is not None:
            queue.lifecycle.policy.resized(now)

    def _with_room(self, queue: Queue) -> Pool | None:
        below_max = (pool for pool in queue.pools if pool.srvids_in_use < pool.effective_max)
        return min(below_max, key=lambda pool: pool.srvids_in_use / pool.effective_max, default=None)

    def _at_max_servers(self) -> bool:
        limit = self._registry.settings.max_servers
        pools = self._registry.application_pools
        return limit is not None and sum(max(pool.entry.min, pool.srvids_in_use) for pool in pools) >= limit
