"""Finds servers that wait for each other's queues, so that none of them can go on."""

from poolmgr.core.model.entities import Queue, Request, Server
from poolmgr.core.values import Phase

_COMING = (Phase.STARTING, Phase.BACKOFF, Phase.KILLED)


def deadlocked(request: Request, blocked: dict[Server, Request]) -> list[Queue]:
    """Return the queues that a waiting request depends on, if all their servers are blocked on them too."""
    queues: dict[Queue, None] = {}
    seen: set[Server] = set()
    todo = [request]
    while todo:
        awaited = todo.pop()
        queue = awaited.route.queue
        if awaited.ended:
            return []
        if awaited.server is not None:
            holders = [awaited.server]
        elif queue in queues:
            continue
        else:
            if any(queue.phase_counts[phase] for phase in _COMING):
                return []
            queues[queue] = None
            takers = (Phase.SERVING, Phase.DRAINING) if queue.closed else (Phase.SERVING,)
            holders = [server for server in queue.servers if server.phase in takers]
            if not holders:
                return []
        for server in holders:
            if server not in blocked or server.dispatch.slots > 1:
                return []
            if server not in seen:
                seen.add(server)
                todo.append(blocked[server])
    return list(queues)
