"""Spawn and decay: carries out each queue's policy, within MIN, MAX and MAXSERVERS."""

import math

from poolmgr.core.dispatch.draining import Drains
from poolmgr.core.lifecycle.manager import ServerManager
from poolmgr.core.model.pool import Pool
from poolmgr.core.model.queue import Queue
from poolmgr.core.model.registry import Registry
from poolmgr.core.model.server import LEAVING, Phase, Role, Server
from poolmgr.core.scaling.policy import Plan
from poolmgr.core.shell import Shell
from poolmgr.core.timers import Timers

_SERVING = Phase.SERVING
_RUN = 0.1  # seconds between like changes that `why` tells as one
_RECHECK = 1.0  # seconds between tries of a spawn that is held up


class Scaler:
    def __init__(
        self, registry: Registry, manager: ServerManager, drains: Drains, timers: Timers, shell: Shell
    ) -> None:
        self._registry = registry
        self._manager = manager
        self._drains = drains
        self._timers = timers
        self._shell = shell
        self._held: dict[Queue, None] = {}

    def watch(self, queue: Queue, now: float) -> None:
        """The queue's depth has changed."""
        policy = queue.policy
        if policy is None:
            return
        if not policy.observe(queue, now) and queue.census[_SERVING]:
            return
        plan = policy.plan(queue)
        if not (queue in self._held and plan and plan.grow and plan.at <= now):
            self.wake(queue, now)

    def wake(self, queue: Queue, now: float) -> None:
        """Review the queue once the events at hand have all been seen."""
        self._timers.set(queue, now, self._review)

    def wake_held(self, now: float) -> None:
        """A server has gone, so there may be room. Queues with no server at all go first."""
        for queue in sorted(self._held, key=lambda queue: queue.size > 0):
            self.wake(queue, now)

    def forget(self, queue: Queue) -> None:
        self._timers.clear(queue)
        self._timers.clear((queue,))
        self._held.pop(queue, None)

    def spawn(self, queue: Queue, reason: str, now: float) -> bool:
        """Add a server, unless `obstacle` forbids it."""
        pool = self._with_room(queue)
        if pool is None or self.obstacle(queue):
            return False
        self._decide("spawn", queue, +1, reason, now)
        self._manager.start(pool, Role.MEMBER, now)
        return True

    def obstacle(self, queue: Queue) -> str | None:
        """Why the queue cannot have another server now."""
        pool = self._with_room(queue)
        if pool is None:
            if not any(pool.active for pool in queue.pools):
                return "its servers are stopped"
            dead = queue.census[Phase.DEAD]
            return f"it is at MAX={queue.max}" + (f", counting {dead} dead" if dead else "")
        if self._capped() and (queue.size or not self._drains.active):  # or a drain could wait for ever
            return (
                f"the domain is at MAXSERVERS={self._registry.settings.max_servers}, with every MIN reserved"
            )
        return self._shell.shortage() if queue.size else None

    def spare(self, queue: Queue) -> list[Pool]:
        """The queue's pools that are above MIN."""
        return [pool for pool in queue.pools if pool.alive > pool.floor]

    def decay_at(self, queue: Queue, plan: Plan) -> tuple[Server, float] | None:
        """The server that a decay would take, and when; None while there is none to take."""
        spare = self.spare(queue)
        for pool in spare:
            for server in pool.seated:
                if server.phase is Phase.BACKOFF and not queue.waiting.depth:
                    return server, plan.at
        idle = next((server for server in queue.free if not server.running and server.pool in spare), None)
        if idle is None:
            return None
        if queue.census[Phase.SERVING] > 1:
            return idle, plan.at
        if queue.census[Phase.STARTING]:
            return None
        return idle, max(plan.at, idle.idle_since + plan.lag)

    def _review(self, queue: Queue, now: float) -> None:
        queue.decay_waits = False
        held = queue in self._held
        self._held.pop(queue, None)
        policy = queue.policy
        if policy is None or queue.closed:
            return
        if (again := policy.review(queue, now)) != math.inf:
            self._timers.set((queue,), again, lambda owner, now: self.wake(owner[0], now))
        plan = policy.plan(queue)
        unserved = queue.waiting.depth and not queue.census[Phase.SERVING]
        if unserved and not any(pool.alive for pool in queue.pools):
            self._grow(queue, "a request is waiting and no server is running", held, now)
        elif plan is None:
            if restraint := policy.restraint():
                self._hold(queue, restraint, held, now)
        elif plan.at > now:
            self._timers.set(queue, plan.at, self._review)
        elif plan.grow:
            self._grow(queue, policy.reason(queue, now), held, now)
        elif self.spare(queue):
            self._shrink(queue, plan, policy.reason(queue, now), now)

    def _grow(self, queue: Queue, reason: str, held: bool, now: float) -> None:
        if self.spawn(queue, reason, now):
            return
        self._hold(queue, f"{self.obstacle(queue)}: {reason}", held, now)
        self._timers.set(queue, now + _RECHECK, self._review)
        if not queue.size and self._capped():
            self._make_room(queue, now)

    def _hold(self, queue: Queue, cause: str, already: bool, now: float) -> None:
        self._held[queue] = None
        if not already:
            message = f"{queue.name} cannot grow, because {cause}"
            queue.history.append((now, message))
            self._shell.log("warning", "spawn_held", message, queue=queue.name)

    def _shrink(self, queue: Queue, plan: Plan, reason: str, now: float) -> None:
        choice = self.decay_at(queue, plan)
        if choice is None:
            queue.decay_waits = True
        elif choice[1] > now:
            self._timers.set(queue, choice[1], self._review)
        else:
            self._decide("decay", queue, -1, reason, now)
            self._manager.retire(choice[0], now)

    def _make_room(self, starved: Queue, now: float) -> None:
        """A pool with MIN=0 has nothing reserved, so the pool furthest above its MIN gives up a server."""
        if any(server.phase in LEAVING for server in self._registry.servers):
            return
        donors = [
            pool
            for pool in self._registry.pools.values()
            if pool.alive > pool.floor and (pool.alive > 1 or any(s.state == "idle" for s in pool.seated))
        ]
        if donors:
            donor = max(donors, key=lambda pool: pool.alive - pool.floor)
            alive = (server for server in donor.seated if server.phase is not Phase.DEAD)
            server = min(alive, key=lambda server: (bool(server.running), server.idle_since))
            self._decide("decay", server.queue, -1, f"{starved.name} needs its place under MAXSERVERS", now)
            self._manager.retire(server, now)

    def _decide(self, event: str, queue: Queue, step: int, reason: str, now: float) -> None:
        before = sum(pool.alive for pool in queue.pools)
        message = f"{queue.name} {before} -> {before + step} servers: {reason}"
        resizes, history = queue.resizes, queue.history
        if step == resizes.last and history and history[-1] is resizes.told and now - history[-1][0] < _RUN:
            history.pop()
        else:
            resizes.run_from = before
        resizes.told = now, f"{queue.name} {resizes.run_from} -> {before + step} servers: {reason}"
        history.append(resizes.told)
        resizes.count(step)
        self._shell.log(
            "info", event, message, queue=queue.name, servers=before + step, depth=queue.waiting.depth
        )
        if queue.policy is not None:
            queue.policy.resized(now)

    def _with_room(self, queue: Queue) -> Pool | None:
        roomy = (pool for pool in queue.pools if pool.taken < pool.ceiling)
        return min(roomy, key=lambda pool: pool.taken / pool.ceiling, default=None)

    def _capped(self) -> bool:
        limit = self._registry.settings.max_servers
        pools = self._registry.pools.values()
        return limit is not None and sum(max(pool.entry.min, pool.taken) for pool in pools) >= limit
