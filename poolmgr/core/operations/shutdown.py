"""Operations that stop a domain, or part of one, after finishing the work that it has accepted."""

from collections.abc import Iterable

from poolmgr.core.dispatch.draining import Drain
from poolmgr.core.dispatch.replies import ReplyBuffer
from poolmgr.core.domain import Domain, Operation, Stage
from poolmgr.core.model.pool import Pool
from poolmgr.core.model.queue import Queue
from poolmgr.core.model.registry import stages
from poolmgr.core.model.server import LEAVING, Phase, Server
from poolmgr.core.operations.selection import Selection
from poolmgr.errors import Code

_LAST_WORDS = 1.0  # seconds that idle servers get to exit, once the wait is over


def shutdown(domain: Domain, replies: ReplyBuffer | None = None) -> Operation:
    domain.interrupt("the domain is shutting down")
    domain.stage, domain.unsaved = Stage.STOPPING, True
    domain.manager.closing = True
    pools = list(domain.registry.pools.values())
    for pool in pools:
        domain.touch(pool)
    # The broker refuses clients from now on. No queue is closed, since a stopping server may still call.
    with domain.drains.begin({}, pools) as drain:
        domain.drains.owe_all(drain)
        drain.is_total = True
        yield from domain.drains.finish(drain, lambda: domain.now)
        yield from stop_pools(domain, drain, pools)
    if replies is not None:
        yield from replies.finish(lambda: domain.now, lambda: domain.shutdown_deadline)
    domain.stage = Stage.STOPPED


def stop_part(domain: Domain, part: Selection) -> Operation:
    pools = part.pools(domain.registry)
    servers = selected(pools, part)
    if part.srvid is None:
        for pool in pools:
            pool.halted = domain.unsaved = True
    elif not servers:
        return []
    with domain.drains.begin(domain.drains.closing_without(pools, part.srvid), pools, part.srvid) as drain:
        yield from domain.drains.finish(drain, lambda: domain.now)
        if part.srvid is None:
            yield from stop_pools(domain, drain, pools)
        else:
            for pool in drain.pools:
                pool.stop_one(part.srvid)
                domain.touch(pool)
            for server in selected(pools, part):
                while server.phase is not Phase.GONE and (
                    server.phase in LEAVING or server.srvid in server.pool.stopped_ids
                ):
                    yield
    return [f"stopped {server}" for server in servers]


def selected(pools: Iterable[Pool], part: Selection) -> list[Server]:
    return [server for pool in pools for server in pool.servers if part.srvid in (None, server.srvid)]


def stop_pools(domain: Domain, drain: Drain, pools: Iterable[Pool]) -> Operation:
    """Stop a drain's pools in the reverse of their boot order, except any that are booted meanwhile."""
    for stage in reversed(stages(pools)):
        for queue in [queue for pool in stage if pool.active for queue in domain.registry.queues_of(pool)]:
            while _first_server_is_coming(queue):
                yield
        for pool in stage:
            if pool in drain.pools:
                _stop(domain, pool)
        for pool in stage:
            while pool.servers and not pool.active:
                yield


def _stop(domain: Domain, pool: Pool) -> None:
    pool.active = False
    pool.halted |= not (pool.removed or domain.manager.closing)
    domain.touch(pool)


def cut_off(domain: Domain, pools: list[Pool], part: Selection, now: float) -> int:
    """A shutdown's wait is over: end what is unfinished. Returns how many requests that was."""
    pools = [pool for pool in pools if domain.registry.pools.get(pool.entry.key) is pool]
    servers = dict.fromkeys(selected(pools, part))
    domain.drains.release(pools, part.srvid)
    for pool in pools:
        if part.srvid is None:
            _stop(domain, pool)
        else:
            pool.stop_one(part.srvid)
            domain.touch(pool)
    staying = {server.queue for server in domain.registry.servers if server not in servers}
    queues = {
        queue: None for pool in pools for queue in domain.registry.queues_of(pool) if queue not in staying
    }
    requests = [request for queue in queues for request in queue.waiting]
    requests += [request for server in servers for request in server.running.values()]
    unfinished = sum(not request.ended for request in requests)
    for request in requests:
        domain.broker.withdraw(request, Code.TPESYSTEM, "a shutdown could not wait for it", now)

    def kill(_: object, now: float, *, idle_too: bool = True) -> None:
        for server in servers:
            if server.running or (idle_too and server.phase in LEAVING):
                domain.manager.kill(server, "had not finished when the shutdown's wait ran out", now)

    for server in servers:
        domain.manager.retire(server, now)
    kill(None, now, idle_too=False)
    domain.timers.set(object(), now + _LAST_WORDS, kill)
    return unfinished


def _first_server_is_coming(queue: Queue) -> bool:
    """Requests wait for a server that is not ready yet; stopping it now would strand them."""
    if not queue.waiting.depth or queue.closed or queue.census[Phase.SERVING]:
        return False
    return not any(server.streak > 1 for server in queue.servers)
