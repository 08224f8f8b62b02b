"""A domain as JSON, from which the next supervisor carries on. Requests are not part of it."""

import functools
from dataclasses import asdict, dataclass, replace
from typing import Any

from poolmgr.config.codec import revive
from poolmgr.config.settings import Entry, Settings
from poolmgr.core.domain import Domain, Stage
from poolmgr.core.restarts import Lives
from poolmgr.core.routing import Amendment
from poolmgr.core.server import Build, Phase, Role, Server
from poolmgr.core.shell import Shell

_MAX_FAULT = 300

_encoded = functools.lru_cache(4096)(asdict)


@dataclass(frozen=True)
class Memo:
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
    def of(cls, server: Server) -> "Memo":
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


def unborn(settings: Settings) -> dict[str, Any]:
    """A domain that has yet to boot."""
    return {"settings": _encoded(settings), "stage": Stage.BOOTING, "builds": 0, "pools": [], "starts": {}}


def save(domain: Domain) -> dict[str, Any]:
    roster = domain.roster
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
        for pool in roster.pools.values()
    ]
    starts = {queue.name: queue.start_time for queue in roster.queues.values()}
    return unborn(roster.settings) | {
        "stage": domain.stage,
        "builds": roster.builds,
        "pools": pools,
        "starts": starts,
        "amendments": domain.routes.amendments,
    }


def restore(state: dict[str, Any], shell: Shell, now: float, first_id: int) -> Domain:
    """A reload that was cut short is undone if it had not replaced the settings; else another ends it."""
    domain = Domain(revive(Settings, state["settings"]), shell, now, first_id)
    domain.stage = Stage(state["stage"])
    domain.routes.amendments = {
        queue: {name: Amendment(*it) for name, it in amended.items()}
        for queue, amended in state.get("amendments", {}).items()
    }
    roster = domain.roster
    keys = {entry.key for entry in roster.settings.entries}
    for saved in state["pools"]:
        pool = roster.add(revive(Entry, saved["entry"]), saved["rank"], now)
        pool.configure(pool.written, saved["overrides"])
        pool.build = revive(Build, saved["build"])
        pool.services = None if saved["services"] is None else frozenset(saved["services"])
        pool.removed = pool.entry.key not in keys
        pool.halted = saved["halted"]
        pool.active = (
            (saved["active"] or domain.stage is Stage.RUNNING) and not pool.removed and not pool.halted
        )
        pool.stopped_ids = dict(saved["stopped_ids"])
        if pool.halted:  # its queue is what tells a caller why there is no service
            roster.queue_for(pool, pool.entry.srvid, now)
        domain.touch(pool)
    roster.builds = state["builds"]
    for queue in roster.queues.values():
        queue.start_time = state["starts"].get(queue.name, 0.0)
        roster.configure(queue, now)
    return domain


def seat(domain: Domain, memo: Memo, now: float) -> Server | None:
    """The first half of adopting a server; None if its pool was never saved."""
    pool = domain.roster.pools.get(memo.pool)
    if pool is None:
        return None
    role = Role.MEMBER if memo.role is Role.FOUNDER and domain.stage is not Stage.BOOTING else memo.role
    server = domain.fleet.seat(pool, memo.srvid, replace(pool.build, number=memo.build), role, now)
    server.lives, server.streak, server.fault = memo.lives, memo.streak, memo.fault
    server.services = (pool.services or frozenset()) if memo.ready else None
    domain.roster.builds = max(domain.roster.builds, memo.build)
    return server


def resume(domain: Domain, server: Server, memo: Memo, kill_at: float, now: float) -> None:
    """The second half, once the shell knows the server. It counts as busy until it says that it is ready."""
    domain.fleet.resume(server, memo.phase, now)
    if server.phase in (Phase.SERVING, Phase.DRAINING) and not server.pool.is_command:
        domain.broker.hold(server, "an earlier request", now, kill_at)
    twins = [other for other in server.pool.seated if other.srvid == server.srvid]
    if server.role in (Role.SUCCESSOR, Role.PROBE):  # nobody is waiting for it any more
        domain.fleet.retire(server, now)
    elif len(twins) > 1:  # a successor had just taken over
        domain.fleet.retire(min(twins, key=lambda twin: twin.build.number), now)
    domain.fleet.release(server, now)
