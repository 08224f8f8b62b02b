"""A domain as JSON, from which the next supervisor carries on. Requests are not part of it."""

import functools
from dataclasses import asdict, dataclass, replace
from typing import Any

from poolmgr.config.codec import from_json
from poolmgr.config.settings import Entry, Settings
from poolmgr.core.dispatch.routing import ServiceOverride
from poolmgr.core.domain import Domain, Stage
from poolmgr.core.lifecycle.restarts import Lives
from poolmgr.core.model.server import Phase, Revision, Role, Server
from poolmgr.core.shell import Shell

_MAX_FAULT = 300

_encoded = functools.lru_cache(4096)(asdict)


@dataclass(frozen=True)
class ServerRecord:
    """One server. It is saved by itself, since servers change far more often than their domain."""

    pool: str
    srvid: int
    build: int
    phase: Phase
    role: Role
    ready: bool
    lives: Lives
    streak: int
    fault: str | None

    @classmethod
    def of(cls, server: Server) -> "ServerRecord":
        return cls(
            server.pool.entry.key,
            server.srvid,
            server.build.number,
            server.phase,
            server.role,
            server.services is not None,
            server.lives,
            server.streak,
            server.fault and server.fault[:_MAX_FAULT],
        )


def initial_state(settings: Settings) -> dict[str, Any]:
    """A domain that has yet to boot."""
    return {"settings": _encoded(settings), "stage": Stage.BOOTING, "builds": 0, "pools": [], "starts": {}}


def save(domain: Domain) -> dict[str, Any]:
    registry = domain.registry
    pools = [
        {
            "entry": _encoded(pool.written),
            "build": _encoded(pool.build),
            "rank": pool.rank,
            "overrides": pool.overrides,
            "services": None if pool.services is None else sorted(pool.services),
            "active": pool.active,
            "halted": pool.halted,
            "stopped_ids": list(pool.stopped_ids.items()),
        }
        for pool in registry.pools.values()
    ]
    starts = {queue.name: queue.start_time for queue in registry.queues.values()}
    return initial_state(registry.settings) | {
        "stage": domain.stage,
        "builds": registry.builds,
        "pools": pools,
        "starts": starts,
        "amendments": domain.routes.amendments,
    }


def restore(state: dict[str, Any], shell: Shell, now: float, first_id: int) -> Domain:
    """A reload that was cut short is undone if it had not replaced the settings; else another ends it."""
    domain = Domain(from_json(Settings, state["settings"]), shell, now, first_id)
    domain.stage = Stage(state["stage"])
    domain.routes.amendments = {
        queue: {name: ServiceOverride(*it) for name, it in amended.items()}
        for queue, amended in state.get("amendments", {}).items()
    }
    registry = domain.registry
    keys = {entry.key for entry in registry.settings.entries}
    for saved in state["pools"]:
        pool = registry.add(from_json(Entry, saved["entry"]), saved["rank"], now)
        pool.configure(pool.written, saved["overrides"])
        pool.build = from_json(Revision, saved["build"])
        pool.services = None if saved["services"] is None else frozenset(saved["services"])
        pool.removed = pool.entry.key not in keys
        pool.halted = saved["halted"]
        pool.active = (
            (saved["active"] or domain.stage is Stage.RUNNING) and not pool.removed and not pool.halted
        )
        pool.stopped_ids = dict(saved["stopped_ids"])
        if pool.halted:  # its queue is what tells a caller why there is no service
            registry.queue_for(pool, pool.entry.srvid, now)
        domain.touch(pool)
    registry.builds = state["builds"]
    for queue in registry.queues.values():
        queue.start_time = state["starts"].get(queue.name, 0.0)
        registry.configure(queue, now)
    return domain


def seat(domain: Domain, memo: ServerRecord, now: float) -> Server | None:
    """The first half of adopting a server; None if its pool was never saved."""
    pool = domain.registry.pools.get(memo.pool)
    if pool is None:
        return None
    role = Role.MEMBER if memo.role is Role.FOUNDER and domain.stage is not Stage.BOOTING else memo.role
    server = domain.manager.seat(pool, memo.srvid, replace(pool.build, number=memo.build), role, now)
    server.lives, server.streak, server.fault = memo.lives, memo.streak, memo.fault
    server.services = (pool.services or frozenset()) if memo.ready else None
    domain.registry.builds = max(domain.registry.builds, memo.build)
    return server


def resume(domain: Domain, server: Server, memo: ServerRecord, kill_at: float, now: float) -> None:
    """The second half, once the shell knows the server. It counts as busy until it says that it is ready."""
    domain.manager.resume(server, memo.phase, now)
    if server.phase in (Phase.SERVING, Phase.DRAINING) and not server.pool.is_command:
        domain.broker.hold(server, "an earlier request", now, kill_at)
    twins = [other for other in server.pool.seated if other.srvid == server.srvid]
    if server.role in (Role.SUCCESSOR, Role.PROBE):  # nobody is waiting for it any more
        domain.manager.retire(server, now)
    elif len(twins) > 1:  # a successor had just taken over
        domain.manager.retire(min(twins, key=lambda twin: twin.build.number), now)
    domain.manager.release(server, now)
