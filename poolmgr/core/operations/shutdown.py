"""Operations that stop a domain, or part of one, after finishing the work that it has accepted."""

from collections.abc import Iterable

from poolmgr.core.dispatch.draining import Drain
from poolmgr.core.model.entities import Pool, Queue, Server
from poolmgr.core.model.registry import boot_order
from poolmgr.core.parts import Parts
from poolmgr.core.values import LEAVING, Operation, Phase, Selection, Stage
from poolmgr.errors import Code

_EXIT_WAIT = 1.0  # seconds that idle servers get to exit, once the wait is over


def shutdown(parts: Parts) -> Operation:
    """Stop the whole domain. Return how many requests a `shutdown -w` ended unfinished."""
    parts.interrupt("the domain is shutting down")
    parts.stage = Stage.STOPPING
    for server in parts.registry.servers:
        if "closing" in server.lifecycle.hooks:
            parts.shell.run_hook(server, "closing")
    parts.manager.closing = True
    parts.deliveries.review(parts.now)
    parts.machines.review(parts.now)
    pools = list(parts.registry.pools.values())
    for pool in pools:
        parts.mark_changed(pool)
    # The dispatcher refuses clients from now on. No queue is closed, since a stopping server may still call.
    with parts.drains.begin({}, pools) as drain:
        parts.drains.cover_all(drain)
        drain.is_total = True
        yield from parts.drains.finish(drain, lambda: parts.now)
        yield from stop_pools(parts, drain, pools)
    yield from parts.replies.finish(lambda: parts.now, lambda: parts.shutdown_deadline)
    parts.stage = Stage.STOPPED
    return parts.unfinished


def limit_shutdown(parts: Parts, deadline: float) -> None:
    def on_deadline(_: object, now: float) -> None:
        parts.unfinished += cut_off(parts, list(parts.registry.pools.values()), Selection(), now)

    parts.shutdown_deadline = min(deadline, parts.shutdown_deadline)
    parts.timers.set(object(), deadline, on_deadline)


def stop_within(parts: Parts, part: Selection, wait: float | None) -> Operation:
    """Stop part of the domain, and end whatever is unfinished after `wait` seconds."""
    pools, unfinished = parts.registry.select(part), 0

    def on_deadline(_: object, now: float) -> None:
        nonlocal unfinished
        unfinished = cut_off(parts, pools, part, now)

    if wait is not None:
        parts.timers.set(on_deadline, parts.now + wait, on_deadline)
    try:
        changes = yield from stop_part(parts, part)
    finally:
        parts.timers.clear(on_deadline)
    return {"changes": changes, "unfinished": unfinished}


def stop_part(parts: Parts, part: Selection) -> Operation:
    pools = parts.registry.select(part)
    servers = selected(pools, part)
    if part.srvid is None:
        for pool in pools:
            pool.halted = True
    elif not servers:
        return []
    with parts.drains.begin(parts.drains.closing_without(pools, part.srvid), pools, part.srvid) as drain:
        yield from parts.drains.finish(drain, lambda: parts.now)
        if part.srvid is None:
            yield from stop_pools(parts, drain, pools)
        else:
            for pool in drain.pools:
                pool.stop_one(part.srvid)
                parts.mark_changed(pool)
            for server in selected(pools, part):
                while server.phase is not Phase.GONE and (
                    server.phase in LEAVING or server.srvid in server.pool.stopped_ids
                ):
                    yield
    return [f"stopped {server}" for server in servers]


def selected(pools: Iterable[Pool], part: Selection) -> list[Server]:
    return [server for pool in pools for server in pool.servers if part.srvid in (None, server.srvid)]


def stop_pools(parts: Parts, drain: Drain, pools: Iterable[Pool]) -> Operation:
    """Stop a drain's pools in the reverse of their boot order, except any that are booted meanwhile."""
    for step in reversed(boot_order(pools)):
        for queue in [queue for pool in step if pool.active for queue in parts.registry.queues_of(pool)]:
            while _first_server_is_coming(queue):
                yield
        for pool in step:
            if pool in drain.pools:
                _stop(parts, pool)
        for pool in step:
            while pool.servers and not pool.active:
                yield


def _stop(parts: Parts, pool: Pool) -> None:
    pool.active = False
    pool.halted |= not (pool.removed or parts.manager.closing)
    parts.mark_changed(pool)


def cut_off(parts: Parts, pools: list[Pool], part: Selection, now: float) -> int:
    """End what is unfinished when a shutdown's wait is over. Return how many requests that was."""
    pools = [pool for pool in pools if parts.registry.has(pool)]
    servers = dict.fromkeys(selected(pools, part))
    parts.drains.release(pools, part.srvid)
    for pool in pools:
        if part.srvid is None:
            _stop(parts, pool)
        else:
            pool.stop_one(part.srvid)
            parts.mark_changed(pool)
    staying = {server.queue for server in parts.registry.servers if server not in servers}
    queues = {
        queue: None for pool in pools for queue in parts.registry.queues_of(pool) if queue not in staying
    }
    requests = [request for queue in queues for request in queue.dispatch.waiting]
    requests += [request for server in servers for request in server.dispatch.running.values()]
    unfinished = sum(not request.ended for request in requests)
    for request in requests:
        parts.dispatcher.withdraw(request, Code.TPESYSTEM, "a shutdown could not wait for it", now)

    def kill(_: object, now: float, *, idle_too: bool = True) -> None:
        for server in servers:
            if server.busy or (idle_too and server.phase in LEAVING):
                parts.manager.kill(server, "had not finished when the shutdown's wait ran out", now)

    for server in servers:
        parts.manager.retire(server, now)
    kill(None, now, idle_too=False)
    parts.timers.set(object(), now + _EXIT_WAIT, kill)
    return unfinished


def _first_server_is_coming(queue: Queue) -> bool:
    """Return whether requests wait for a server that is still starting, and so must not be stopped yet."""
    if not queue.depth or queue.closed or queue.phase_counts[Phase.SERVING]:
        return False
    return not any(server.lifecycle.consecutive_crashes > 1 for server in queue.servers)
