"""Advertising, withdrawing, suspending and reweighting a queue's services while the domain runs."""

from typing import Any

from poolmgr.core.model.entities import Queue
from poolmgr.core.parts import Parts
from poolmgr.core.values import Phase, Refused, Selection, ServiceOverride
from poolmgr.wire.codec import MAX_NAME

_RANGES = {"load": 32767, "priority": 100}


def override_service(
    parts: Parts, selection: Selection, service: str | None, change: dict[str, Any]
) -> list[tuple[str, str]]:
    """Change one service, or every service if none is named. Return each queue and service changed."""
    queues = _selected_queues(parts, selection)
    for key, most in _RANGES.items():
        if key in change and not 1 <= change[key] <= most:
            raise Refused(f"a {key} is from 1 to {most}")
    plan = []
    for queue in queues:
        if "routine" in change:
            name = service or ""
            plan.append((queue, name, _advertised(parts, queue, name, change["routine"])))
        else:
            names = (
                sorted(queue.dispatch.services)
                if service is None
                else [service] * (service in queue.dispatch.services)
            )
            plan += [
                (queue, name, parts.routes.override_of(queue, name)._replace(**change)) for name in names
            ]
    if not plan:
        raise Refused(f"no such queue offers {service or 'any service'}")
    for queue, name, override in plan:
        parts.routes.set_override(queue, name, override)
        parts.shell.log("info", "amend", f"{name} in {queue.name}: {_describe(change)}", queue=queue.name)
    return [(queue.name, name) for queue, name, _ in plan]


def _selected_queues(parts: Parts, selection: Selection) -> list[Queue]:
    registry = parts.registry
    found = {
        queue: None
        for pool in registry.select(selection)
        if not pool.is_command
        for queue in registry.queues_of(pool)
    }
    return [
        queue
        for queue in found
        if (selection.name not in registry.queues or selection.name == queue.name)
        and (None in (queue.srvid, selection.srvid) or queue.srvid == selection.srvid)
    ]


def _advertised(parts: Parts, queue: Queue, service: str, wanted: str) -> ServiceOverride:
    override = parts.routes.override_of(queue, service)
    if not 0 < len(service) <= MAX_NAME:
        raise Refused(f"a service's name has 1 to {MAX_NAME} characters")
    if service in queue.dispatch.services | queue.dispatch.offered:
        routine = parts.routes.routine_of(queue, service) if service in queue.dispatch.services else service
        if service not in (routine, wanted) and routine != wanted:
            raise Refused(f"{queue.name} offers {service} already, by the function {routine}")
        return override._replace(withdrawn=False)
    each = [server.lifecycle.routines for server in queue.servers if server.phase is Phase.SERVING]
    known = frozenset.intersection(*each) if each else frozenset()
    if wanted not in known:
        raise Refused(
            f"the servers of {queue.name} have no function {wanted}; "
            f"they have {', '.join(sorted(known)[:20]) or 'none'}"
        )
    return override._replace(routine=wanted, withdrawn=False)


def _describe(change: dict[str, Any]) -> str:
    ((key, value),) = change.items()
    words = {
        "routine": "advertised",
        "withdrawn": "unadvertised",
        "suspended": "suspended" if value else "resumed",
    }
    return words.get(key, f"{key} set to {value}")
