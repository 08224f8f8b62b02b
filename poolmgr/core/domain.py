"""A whole domain. Tell it what has happened, then call `advance`."""

import functools
import math
from collections.abc import Callable, Generator
from enum import StrEnum
from typing import Any

from poolmgr.config.settings import Settings
from poolmgr.core.dispatch.broker import HELD, Broker
from poolmgr.core.dispatch.draining import Drains
from poolmgr.core.dispatch.routing import Routes
from poolmgr.core.lifecycle.manager import ServerManager
from poolmgr.core.lifecycle.reconciler import Reconciler
from poolmgr.core.model.pool import Pool
from poolmgr.core.model.queue import Queue
from poolmgr.core.model.registry import Registry
from poolmgr.core.model.server import Exit, Phase, Role, Server
from poolmgr.core.scaling.scaler import Scaler
from poolmgr.core.shell import Shell
from poolmgr.core.timers import Timers
from poolmgr.errors import Error

# Work that takes time, such as a boot. It yields while it waits, and is resumed after every event.
Operation = Generator[None, None, Any]

_HOPEFUL = (Phase.STARTING, Phase.SERVING, Phase.KILLED, Phase.BACKOFF)
_SMALL = 100  # pools and queues, up to which every step of an operation is saved at once
_SAVE_DELAY = 0.002  # seconds for each pool and queue of a larger domain


class Refused(Error):
    """An operation cannot be done. `detail` is a server's own account, such as its traceback."""

    def __init__(self, message: str, detail: str = "") -> None:
        super().__init__(message)
        self.detail = detail


class Stage(StrEnum):
    BOOTING = "booting"
    RUNNING = "running"
    STOPPING = "stopping"
    STOPPED = "stopped"


class Domain:
    def __init__(self, settings: Settings, shell: Shell, now: float, first_id: int = 1) -> None:
        self.now = self.began = now
        self.stage = Stage.BOOTING
        self.reloading = False
        self.shutdown_deadline: float | None = None  # the earliest that a `shutdown -w` has set
        self.unsaved = True  # something that `snapshot.save` covers has changed
        self.shell = shell
        self.timers = Timers()
        self.registry = Registry(settings)
        self.routes = Routes(settings)
        self.manager = ServerManager(self.registry, self.timers, shell)
        self.drains = Drains(self.registry, self.routes, self.timers)
        self.scaler = Scaler(self.registry, self.manager, self.drains, self.timers, shell)
        self.reconciler = Reconciler(self.manager, self.timers)
        self.broker = Broker(
            self.routes, self.manager, self.scaler, self.drains, self.timers, shell, first_id
        )
        self._operations: dict[Operation, Callable[[Any], None]] = {}
        self._touched: dict[Pool, None] = {}
        self._save_is_due = False

    def ready(self, server: Server, services: frozenset[str], slots: int, now: float) -> None:
        """A server has started, or a held one has answered."""
        pool = server.pool
        if pool.services is not None and services == pool.services:
            services = pool.services  # one object for all its servers, which is quick to compare
        if server.phase is Phase.STARTING:
            server.services, server.slots = services, slots
            known, start_time = pool.services, server.queue.start_time
            self.manager.ready(server, now)
            if pool.services is not known:
                self.touch(pool)
            if not start_time / 2 <= server.queue.start_time <= start_time * 2:
                self._save_soon()
            self.broker.feed(server, now)
        elif HELD in server.running:
            server.services, server.slots = services, slots
            self.broker.finish(server, HELD, now)
            self.manager.note_change(server)

    def exited(self, server: Server, ending: Exit, now: float) -> None:
        self.broker.bury(server, ending, now)
        self.scaler.wake_held(now)

    def touch(self, pool: Pool) -> None:
        """What is wanted of a pool has changed. An operation may still hold one that a reload has removed."""
        if self.registry.pools.get(pool.entry.key) is pool:
            self._touched[pool] = None
            self._save_soon()

    def state_of(self, server: Server) -> str:
        """A server's state for `status`, in which one that serves only a drain is draining."""
        return "draining" if server.phase is Phase.SERVING and self.drains.will_stop(server) else server.state

    def begin(self, operation: Operation, done: Callable[[Any], None]) -> None:
        """`done` gets the operation's result, or the Refused that ended it."""
        self._operations[operation] = done

    def interrupt(self, reason: str) -> None:
        """End every operation but the one that asks."""
        for operation in [operation for operation in self._operations if not operation.gi_running]:  # type: ignore[attr-defined]
            operation.close()
            self._operations.pop(operation)(Refused(reason))

    def advance(self, now: float, most: float = math.inf) -> float:
        """Do what is due, firing up to `most` timers. Returns when more will be due, if nothing happens."""
        self.now = now
        while True:
            if self._operations:
                self._step()
            if self.manager.changed or self._touched:
                self._settle(now)
                continue
            when = self.timers.next_at()
            if when > now or most <= 0:
                return max(when, now)
            most -= self.timers.fire(now, most)

    def _step(self) -> None:
        for operation in list(self._operations):
            try:
                if operation in self._operations:
                    next(operation)
            except StopIteration as stop:
                self._conclude(operation, stop.value)
            except Refused as refusal:
                self._conclude(operation, refusal)

    def _conclude(self, operation: Operation, result: Any) -> None:
        self.unsaved |= self._save_is_due
        self._operations.pop(operation)(result)

    def _save_soon(self) -> None:
        """A save costs as much as the domain is large, so a large one saves many steps together."""
        size = len(self.registry.pools) + len(self.registry.queues)
        if size <= _SMALL:
            self.unsaved = True
        elif not self._save_is_due:
            self._save_is_due = True
            self.timers.set(self, self.now + size * _SAVE_DELAY, Domain._save_now)

    def _save_now(self, _: float) -> None:
        self.unsaved, self._save_is_due = True, False

    def _settle(self, now: float) -> None:
        manager = self.manager
        touched, self._touched = self._touched, {}
        pools = touched | manager.unbalanced
        for pool in pools:
            self.reconciler.reconcile(pool, now)
        queues = manager.changed | {
            queue: None for pool in touched for queue in self.registry.queues_of(pool)
        }
        manager.changed, manager.unbalanced = {}, {}
        for queue in queues:
            queue.closed = _closure(queue)
            self.routes.publish(queue, _services(queue))
        for queue in queues:
            self._tend(queue, now)
        for pool in pools | {pool: None for queue in queues for pool in queue.pools}:
            if self.registry.has_dropped(pool) and not pool.active and not pool.servers:
                self._dissolve(pool, now)
        self.broker.unlock_all(now)

    def _tend(self, queue: Queue, now: float) -> None:
        if not queue.closed:
            self.scaler.wake(queue, now)
        elif not queue.census[Phase.DRAINING]:
            if all(pool.halted for pool in queue.pools):
                self.routes.forget(queue)
            final = self.manager.closing or all(map(self.registry.has_dropped, queue.pools))
            self.broker.evacuate(queue, now, keep_sends=not final)
            spent = queue.srvid is not None and queue.pools[0].active and not queue.waiting.depth
            if spent and not queue.servers:
                self._delete(queue)

    def _dissolve(self, pool: Pool, now: float) -> None:
        for queue in self.registry.queues_of(pool):
            if queue.pools == [pool]:
                self._delete(queue)
            else:
                queue.pools.remove(pool)
                self.registry.configure(queue, now)
        self.timers.clear(pool)
        self._save_soon()
        del self.registry.pools[pool.entry.key]

    def _delete(self, queue: Queue) -> None:
        self.routes.forget(queue)
        self.routes.publish(queue, frozenset())
        self.scaler.forget(queue)
        self.registry.delete(queue)


def _closure(queue: Queue) -> str | None:
    """Why no server will take a new request from the queue, if none will."""
    if any(server.phase in _HOPEFUL and server.role is not Role.PROBE for server in queue.servers):
        return None
    dead = [server for server in queue.servers if server.phase is Phase.DEAD]
    for pool in queue.pools:
        wanted = pool.ceiling if queue.policy else pool.floor
        if queue.srvid is None and wanted > sum(server.pool is pool for server in dead):
            return None
    return f"server {dead[0]} {dead[0].fault}" if dead else f"{queue.pools[0].entry.name} is stopped"


def _services(queue: Queue) -> frozenset[str]:
    """What all its servers offer: during a restart with changed code, that is less than each offers."""
    offers = {s.services for s in queue.servers if s.phase is Phase.SERVING and s.services is not None}
    offers = offers or {pool.services for pool in queue.pools if pool.services is not None}
    return functools.reduce(frozenset.intersection, offers) if offers else frozenset()
