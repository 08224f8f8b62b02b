"""Operations that start a domain, or part of one."""

from collections.abc import Collection, Iterable, Mapping

from poolmgr.core.domain import Domain, Operation, Refused, Stage
from poolmgr.core.model.pool import Pool
from poolmgr.core.model.registry import stages
from poolmgr.core.model.server import LEAVING, Phase, Revision, Role, Server
from poolmgr.core.operations.selection import Selection


def boot(domain: Domain, part: Selection | None = None) -> Operation:
    """Start every entry, or only `part`. For a new supervisor, this finishes what the last one began."""
    registry = domain.registry
    for rank, entry in enumerate(registry.settings.entries):
        if entry.key not in registry.pools:
            registry.add(entry, rank, domain.now).halted = part is not None
    domain.unsaved = True
    if part is not None:
        yield from boot_part(domain, part)
    yield from start_pools(domain, [pool for pool in registry.pools.values() if not pool.halted])
    require_equal_services({pool: pool.services for pool in registry.pools.values()})
    domain.stage, domain.unsaved = Stage.RUNNING, True


def boot_part(domain: Domain, part: Selection) -> Operation:
    """Start what an operator stopped, dead servers, or with a SRVID one copy beyond MIN."""
    pools = part.pools(domain.registry)
    domain.drains.release(pools, part.srvid)
    before = {server for pool in pools for server in pool.seated}
    wanted = {pool: {part.srvid} if part.srvid else set() for pool in pools}
    for pool in pools:
        if part.srvid is None:
            wanted[pool] = {srvid for srvid, place in pool.stopped_ids.items() if place < pool.entry.min}
            pool.stopped_ids.clear()
        elif not pool.active:
            pool.stopped_ids = {pool.entry.srvid + place: place for place in range(pool.entry.max)}
        pool.stopped_ids.pop(part.srvid or 0, None)
        for server in pool.seated:
            if server.phase is Phase.DEAD and part.srvid in (None, server.srvid):
                domain.manager.retire(server, domain.now)
    was_halted = [pool for pool in pools if not pool.active]
    try:
        yield from start_pools(domain, pools, wanted)
        require_equal_services(
            {pool: pool.services for pool in domain.registry.pools.values() if pool.active}
        )
    except Refused:
        for pool in was_halted:
            pool.active, pool.halted = False, True
            domain.touch(pool)
        raise
    return [f"started {server}" for pool in pools for server in pool.seated if server not in before]


def start_pools(
    domain: Domain, pools: Iterable[Pool], wanted: Mapping[Pool, set[int]] | None = None
) -> Operation:
    """MIN servers of each, and any SRVIDs that are `wanted` by number."""
    for planned in stages(pools):
        stage = [pool for pool in planned if not pool.removed]
        for pool in stage:
            pool.active, pool.halted = True, False
            domain.touch(pool)
            _found(domain, pool, wanted[pool] if wanted else set())
        coming = [server for pool in stage for server in pool.servers if server.phase not in LEAVING]
        yield from started([server for server in coming if server.role in (Role.FOUNDER, Role.PROBE)])


def probe(domain: Domain, pool: Pool, build: Revision) -> Server:
    srvid = pool.servers[0].srvid if pool.servers else None
    return domain.manager.start(pool, Role.PROBE, domain.now, srvid=srvid, build=build)


def started(servers: Collection[Server]) -> Operation:
    """Wait until each is ready, and each probe has gone again."""
    failed: list[Server] = []
    for server in servers:
        server.watchers.append(failed)
        if server.phase is Phase.GONE and server.services is None:
            failed.append(server)
    for server in servers:
        while not failed and server.role is not Role.MEMBER and server.phase is not Phase.GONE:
            yield
    if failed:
        raise start_failure(failed[0])


def start_failure(server: Server) -> Refused:
    return Refused(f"server {server} {server.fault or 'was stopped while starting'}", server.detail)


def require_equal_services(offers: Mapping[Pool, frozenset[str] | None]) -> None:
    first: dict[str, tuple[Pool, frozenset[str]]] = {}
    for pool, services in offers.items():
        queue = pool.entry.rqaddr
        if queue is None or services is None or pool.removed:
            continue
        other, expected = first.setdefault(queue, (pool, services))
        if services != expected:
            raise Refused(
                f"{other.entry.name} and {pool.entry.name} share queue {queue}, but only one of them offers "
                f"{', '.join(sorted(services ^ expected))}: "
                "give both the same services, or each its own RQADDR"
            )


def _found(domain: Domain, pool: Pool, srvids: set[int]) -> None:
    for srvid in sorted(srvids - {server.srvid for server in pool.seated}):
        domain.manager.start(pool, Role.FOUNDER, domain.now, srvid=srvid)
    missing = min(pool.floor - len(pool.seated), pool.ceiling - pool.taken)
    domain.manager.start_many(pool, Role.FOUNDER, missing, domain.now)
    spawns = any(queue.policy for queue in domain.registry.queues_of(pool))
    vacant = all(server.phase in LEAVING for server in pool.servers)
    if pool.services is None and vacant and pool.ceiling and spawns:
        probe(domain, pool, pool.build)
