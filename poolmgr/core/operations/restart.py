"""Operations that give running pools new processes, one server at a time."""

from collections.abc import Mapping

from poolmgr.core.domain import Domain, Operation, Refused
from poolmgr.core.lifecycle.reconciler import renewing
from poolmgr.core.model.pool import Pool
from poolmgr.core.model.server import Phase, Revision
from poolmgr.core.operations.boot import probe, start_failure, start_pools, started
from poolmgr.core.operations.selection import Selection


def restart(domain: Domain, name: str) -> Operation:
    pools = [pool for pool in Selection(name).pools(domain.registry) if pool.active]
    if not pools:
        raise Refused(f"{name} is stopped; start it with `poolmgr boot -s {name}`")
    before = {server for pool in pools for server in pool.servers}
    for pool in (pool for pool in pools if pool.active):  # other commands go on meanwhile
        build = domain.registry.build(pool.written)
        # With no server to replace, nothing else would show that the new code starts.
        serving = any(server.phase is Phase.SERVING for server in pool.seated)
        tried = {} if serving else (yield from prove(domain, {pool: build}))
        pool.services = tried.get(pool, pool.services)
        yield from renew(domain, pool, build)
    return [f"restarted {server}" for pool in pools for server in pool.seated if server not in before]


def prove(domain: Domain, builds: Mapping[Pool, Revision]) -> Operation:
    """Start each build once. Returns the services of each."""
    # A second copy of an ordinary program would fight the first for its ports and files.
    probes = {pool: probe(domain, pool, build) for pool, build in builds.items() if not pool.is_command}
    try:
        yield from started(probes.values())
    finally:
        for server in probes.values():
            domain.manager.retire(server, domain.now)
    return {pool: server.services for pool, server in probes.items()}


def renew(domain: Domain, pool: Pool, build: Revision) -> Operation:
    """If a server of the new build cannot start, the old ones stay."""
    old, pool.build = pool.build, build
    pool.setback, pool.setbacks, pool.renew_at = None, 0, 0.0
    domain.touch(pool)
    if not pool.active:
        return
    for server in pool.seated:
        if server.phase in (Phase.BACKOFF, Phase.DEAD):
            domain.manager.retire(server, domain.now)
    try:
        yield from start_pools(domain, [pool])
        while pool.active and (renewing(pool) or any(s.build.number < build.number for s in pool.servers)):
            if pool.setback is not None:
                raise start_failure(pool.setback)
            if pool.build.number < build.number:
                raise Refused(f"another restart of {pool.entry.name} has failed")
            yield
    except Refused:
        if pool.build is build:
            pool.build = old
            for server in pool.seated:
                server.worn = None
            domain.touch(pool)
        raise
