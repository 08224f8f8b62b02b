"""What each queue offers: showing it, and changing it while the domain runs."""

from collections.abc import Callable, Collection
from typing import Any

from poolmgr.core.dispatch.routing import ServiceOverride
from poolmgr.core.domain import Domain, Refused
from poolmgr.core.model.queue import Queue
from poolmgr.core.model.server import Server
from poolmgr.core.operations.selection import Selection
from poolmgr.wire.codec import MAX_NAME

_RANGES = {"load": 32767, "priority": 100}


def amend(
    domain: Domain,
    queues: list[Queue],
    service: str | None,
    change: dict[str, Any],
    routines: Callable[[Queue], Collection[str]],
) -> list[tuple[str, str]]:
    """Every service of the queues, if none is named. Returns each queue and service that it applies to."""
    for key, most in _RANGES.items():
        if key in change and not 1 <= change[key] <= most:
            raise Refused(f"a {key} is from 1 to {most}")
    plan = []
    for queue in queues:
        if "routine" in change:
            plan.append(
                (
                    queue,
                    service or "",
                    _advertised(domain, queue, service or "", change["routine"], routines(queue)),
                )
            )
        else:
            names = sorted(queue.services) if service is None else [service] * (service in queue.services)
            plan += [(queue, name, domain.routes.amendment(queue, name)._replace(**change)) for name in names]
    if not plan:
        raise Refused(f"no such queue offers {service or 'any service'}")
    for queue, name, amendment in plan:
        domain.routes.amend(queue, name, amendment)
        domain.shell.log("info", "amend", f"{name} in {queue.name}: {_told(change)}", queue=queue.name)
    domain.unsaved = True
    return [(queue.name, name) for queue, name, _ in plan]


def queues_of(domain: Domain, selection: Selection) -> list[Queue]:
    registry = domain.registry
    found = {
        queue: None
        for pool in selection.pools(registry)
        if not pool.is_command
        for queue in registry.queues_of(pool)
    }
    return [
        queue
        for queue in found
        if (selection.name not in registry.queues or selection.name == queue.name)
        and (None in (queue.srvid, selection.srvid) or queue.srvid == selection.srvid)
    ]


def board(domain: Domain, pid_of: Callable[[Server], int | None], now: float) -> dict[str, Any]:
    """Servers that have a process, with their queues and the work of each."""
    servers = [server for server in domain.registry.servers if pid_of(server)]
    servers.sort(key=lambda server: (server.pool.rank, server.srvid))
    queues = [
        it
        for it in domain.registry.queues.values()
        if not it.pools[0].is_command and (it.size or not it.closed)
    ]
    return {
        "servers": [
            {
                "name": it.pool.entry.name,
                "group": it.pool.entry.group,
                "srvid": it.srvid,
                "pid": pid_of(it),
                "queue": it.queue.name,
                "state": domain.state_of(it),
                "done": it.done,
                "load": it.load_done,
                "tally": it.tally,
                "running": [request.service for request in it.running.values()],
            }
            for it in servers
        ],
        "queues": [
            {
                "name": it.name,
                "program": it.pools[0].entry.name,
                "servers": it.size,
                "load": it.waiting.load,
                "depth": it.waiting.depth,
                "mean_depth": it.waits.total / max(now - domain.began, 1e-9),
                "services": {name: _terms(domain, it, name) for name in sorted(it.services)},
            }
            for it in queues
        ],
    }


def _terms(domain: Domain, queue: Queue, name: str) -> dict[str, Any]:
    route = domain.routes.route(queue, name)
    return {
        "routine": route.routine or dict(queue.pools[0].entry.launch.offers).get(name, name),
        "suspended": domain.routes.amendment(queue, name).suspended,
        "load": route.load,
        "priority": route.priority,
    }


def _advertised(
    domain: Domain, queue: Queue, service: str, wanted: str, known: Collection[str]
) -> ServiceOverride:
    amendment = domain.routes.amendment(queue, service)
    if not 0 < len(service) <= MAX_NAME:
        raise Refused(f"a service's name has 1 to {MAX_NAME} characters")
    if service in queue.services | queue.offered:
        routine = _terms(domain, queue, service)["routine"] if service in queue.services else service
        if service not in (routine, wanted) and routine != wanted:
            raise Refused(f"{queue.name} offers {service} already, by the function {routine}")
        return amendment._replace(withdrawn=False)
    if wanted not in known:
        raise Refused(
            f"the servers of {queue.name} have no function {wanted}; "
            f"they have {', '.join(sorted(known)[:20]) or 'none'}"
        )
    return amendment._replace(routine=wanted, withdrawn=False)


def _told(change: dict[str, Any]) -> str:
    ((key, value),) = change.items()
    words = {
        "routine": "advertised",
        "withdrawn": "unadvertised",
        "suspended": "suspended" if value else "resumed",
    }
    return words.get(key, f"{key} set to {value}")
