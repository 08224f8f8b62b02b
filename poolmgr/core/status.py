"""What `status` and `why` say, as JSON."""

import heapq
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from poolmgr.core.domain import Domain
from poolmgr.core.model.pool import Pool, tunables
from poolmgr.core.model.queue import Queue
from poolmgr.core.model.server import Phase, Server
from poolmgr.core.operations.selection import Selection
from poolmgr.core.scaling.target_wait.policy import TargetWaitPolicy
from poolmgr.core.scaling.watermarks import WaterMarkPolicy
from ubb.spelling import Speller

_MOST = 10


def status(domain: Domain, pid_of: Callable[[Server], int | None], now: float) -> dict[str, Any]:
    queues = sorted(
        domain.registry.queues.values(), key=lambda queue: (queue.pools[0].rank, queue.srvid or 0)
    )
    servers = sorted(domain.registry.servers, key=lambda server: (server.pool.rank, server.srvid))
    return {
        "domain": domain.registry.settings.name,
        "state": domain.stage.value,
        "uptime": round(now - domain.began, 3),
        "history": _history(queues, now),
        "queues": [_queue(domain, queue, now) for queue in queues if not queue.pools[0].is_command],
        "commands": [
            {"name": pool.entry.name, "min": pool.entry.min, "overrides": _overrides([pool])}
            for pool in domain.registry.pools.values()
            if pool.is_command
        ],
        "warnings": warnings(domain),
        "servers": [_server(domain, server, pid_of(server), now) for server in servers],
        "stopped": [
            {"name": pool.entry.name, "group": pool.entry.group, "srvid": srvid}
            for pool in domain.registry.pools.values()
            for srvid in ([None] if pool.halted else sorted(pool.stopped_ids))
        ],
    }


def warnings(domain: Domain) -> list[str]:
    """Mistakes that show only once the programs have said what they offer."""
    pools = [pool for pool in domain.registry.pools.values() if not pool.is_command]
    idle = [pool.entry for pool in pools if pool.entry.rqaddr and pool.services == frozenset()]
    found = [f"{entry.name} offers no service for queue {entry.rqaddr} to hold" for entry in idle]
    if all(pool.services is not None for pool in pools):
        offered = {name for pool in pools for name in pool.services or ()}
        if missing := sorted({service.name for service in domain.registry.settings.services} - offered):
            hint = Speller(offered).hint
            found += [
                f"*SERVICES lists {name}, which no server offers{hint(name)}" for name in missing[:_MOST]
            ]
    return found


def why(domain: Domain, name: str | None, now: float) -> list[dict[str, Any]]:
    registry = domain.registry
    queues = {queue: None for pool in Selection(name).pools(registry) for queue in registry.queues_of(pool)}
    if name in registry.queues:
        queues = {registry.queues[name]: None}
    return [
        _queue(domain, queue, now)
        | {
            "reasons": [*_reasons(domain, queue, now), *_advice(queue, now)],
            "history": [{"ago": round(now - when, 3), "message": text} for when, text in queue.history],
        }
        for queue in queues
    ]


def _queue(domain: Domain, queue: Queue, now: float) -> dict[str, Any]:
    policy, oldest = queue.policy, next(iter(queue.waiting), None)
    return {
        "name": queue.name,
        "entries": [pool.entry.name for pool in queue.pools],
        "shared": queue.srvid is None,
        "depth": queue.waiting.depth,
        "load": queue.waiting.load,
        "bytes": queue.waiting.bytes,
        "servers": queue.size,
        "busy": sum(bool(server.running) for server in queue.servers),
        "min": queue.min,
        "max": queue.max,
        "spawn": asdict(policy.marks) if isinstance(policy, WaterMarkPolicy) else None,
        "target_wait": policy.target if isinstance(policy, TargetWaitPolicy) else None,
        "start_time": round(queue.start_time, 6),
        "spawns": queue.resizes.spawns,
        "decays": queue.resizes.decays,
        "reversals": queue.resizes.reversals,
        "server_seconds": round(queue.server_seconds(now), 3),
        "done": queue.done,
        "refused": queue.refused,
        "expired": queue.expired,
        "crashes": queue.crashes,
        "max_queue": queue.max_depth,
        "oldest_wait": round(now - oldest.queued_at, 6) if oldest else 0.0,
        "wait": queue.waits.to_json(),
        "service_time": queue.runs.to_json(),
        "next": _next(domain, queue, now),
        "services": sorted(queue.services),
        "meant_to_grow": any(
            pool.entry.has_policy or pool.entry.max > pool.entry.min for pool in queue.pools
        ),
        "cannot_grow": _fixed(queue) or (_held(domain, queue) if queue.waiting.depth else None),
        "overrides": _overrides(queue.pools),
        "command": queue.pools[0].is_command,
    }


def _next(domain: Domain, queue: Queue, now: float) -> dict[str, Any] | None:
    """The spawn or decay that will come if the queue stays as it is."""
    plan = queue.policy.plan(queue) if queue.policy and not queue.closed else None
    if plan is None:
        return None
    if plan.grow:
        when = None if domain.scaler.obstacle(queue) else plan.at
    elif choice := domain.scaler.decay_at(queue, plan):
        when = choice[1]
    else:
        when = plan.at if domain.scaler.spare(queue) else None
    if when is None:
        return None
    return {"change": "spawn" if plan.grow else "decay", "in": round(max(0.0, when - now), 3)}


def _history(queues: list[Queue], now: float) -> list[dict[str, Any]]:
    events = ((when, queue.name, text) for queue in queues for when, text in queue.history)
    latest = heapq.nlargest(_MOST, enumerate(events), key=lambda item: (item[1][0], item[0]))
    return [
        {"ago": round(now - when, 3), "queue": name, "message": text}
        for _, (when, name, text) in latest[::-1]
    ]


def _overrides(pools: list[Pool]) -> dict[str, Any]:
    return {
        key: {"value": value, "file": tunables(pool.written)[key]}
        for pool in pools
        for key, value in pool.overrides.items()
        if value != tunables(pool.written)[key]
    }


def _server(domain: Domain, server: Server, pid: int | None, now: float) -> dict[str, Any]:
    request = next(iter(server.running.values()), None)
    return {
        "name": server.pool.entry.name,
        "group": server.pool.entry.group,
        "srvid": server.srvid,
        "pid": pid,
        "queue": None if server.pool.is_command else server.queue.name,
        "state": domain.state_of(server),
        "done": server.done,
        "service": request and request.service,
        "running_for": request and round(now - request.started_at, 3),
        "fault": server.fault,
        "last_words": _last_words(server),
    }


def _last_words(server: Server) -> str | None:
    """The end of the traceback or output that its last process left."""
    return server.detail.strip().rpartition("\n")[2][:200] or None


def _held(domain: Domain, queue: Queue) -> str | None:
    return (queue.policy and queue.policy.restraint()) or domain.scaler.obstacle(queue)


def _fixed(queue: Queue) -> str | None:
    """Why the queue's settings never let it grow, with the remedy."""
    entry = queue.pools[0].entry
    if queue.pools[0].is_command:
        return f"a COMMAND has no queue, and runs MIN={entry.min} copies"
    if entry.rqaddr is None:
        needs = "" if entry.has_policy else ", a policy"
        needs += "" if entry.max > entry.min else ", and MAX above MIN"
        return f"it has no RQADDR, so each server has a queue of its own; spawning needs RQADDR{needs}"
    if queue.policy is None:
        needs = "" if queue.max > queue.min else ", and raise MAX above MIN"
        return f'it has no spawn policy; add TARGETWAIT=250ms, or -p as in CLOPT="-A -p 2,60:5,10"{needs}'
    if queue.max == queue.min:
        return f"MAX equals MIN ({queue.min}); raise MAX"
    return None


def _reasons(domain: Domain, queue: Queue, now: float) -> list[str]:
    down = [server for server in queue.servers if server.phase in (Phase.BACKOFF, Phase.DEAD)]
    reasons = [f"server {server} is {_condition(server)}: it {server.fault}" for server in down]
    reasons += [f"its last words were: {words}" for words in dict.fromkeys(map(_last_words, down)) if words]
    if stopped := sorted(srvid for pool in queue.pools for srvid in pool.stopped_ids):
        reasons.append(
            f"an operator has stopped SRVID {', '.join(map(str, stopped))}, which lowers MIN and MAX"
        )
    if starting := queue.census[Phase.STARTING]:
        reasons.append(f"{starting} still starting")
    if queue.closed:
        return [*reasons, "it takes no requests, because its servers are stopped or dead"]
    if any(map(domain.drains.will_stop, queue.servers)):
        return [*reasons, "it stops once the accepted work that may need it is finished"]
    fixed = _fixed(queue)
    if fixed or queue.policy is None:
        return [*reasons, f"cannot grow: {fixed}"]
    reason = queue.policy.reason(queue, now)
    plan = queue.policy.plan(queue)
    if plan is None:
        return [*reasons, f"not growing or shrinking: {reason}"]
    if plan.grow:
        if obstacle := domain.scaler.obstacle(queue):
            return [*reasons, f"not growing: {reason}, but {obstacle}"]
        left = max(0, plan.at - now)
        return [*reasons, f"not growing yet: {reason}; one more server in {left:.1f} s if it stays there"]
    reasons.append(f"it has no need to grow: {reason}")
    if not domain.scaler.spare(queue):
        first = "" if queue.size else "; the next request starts a server at once"
        return [*reasons, f"not shrinking: it is at MIN={queue.min}{first}"]
    choice = domain.scaler.decay_at(queue, plan)
    if choice is None:
        return [*reasons, f"one server fewer in {max(0, plan.at - now):.1f} s at the earliest: none is idle"]
    return [*reasons, f"one server fewer in {max(0, choice[1] - now):.1f} s if it stays there"]


def _advice(queue: Queue, now: float) -> list[str]:
    advice = queue.policy and queue.policy.advice(queue, now)
    return [advice] if advice else []


def _condition(server: Server) -> str:
    return "dead" if server.phase is Phase.DEAD else "waiting to restart"
