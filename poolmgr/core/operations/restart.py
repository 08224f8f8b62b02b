"""Operations that give running pools new processes, one server at a time."""

from collections.abc import Mapping

from poolmgr.core.lifecycle.reconciler import is_replacing
from poolmgr.core.model.entities import Pool
from poolmgr.core.operations.boot import probe, start_failure, start_pools, wait_until_ready
from poolmgr.core.parts import Parts
from poolmgr.core.values import Operation, Phase, Refused, Revision, Selection


def restart(parts: Parts, name: str) -> Operation:
    pools = [pool for pool in parts.registry.select(Selection(name)) if pool.active]
    if not pools:
        raise Refused(f"{name} is stopped; start it with `poolmgr boot -s {name}`")
    before = {server for pool in pools for server in pool.servers}
    for pool in (pool for pool in pools if pool.active):  # other commands go on meanwhile
        revision = parts.registry.new_revision(pool.configured)
        # With no server to replace, nothing else would show that the new code starts.
        serving = any(server.phase is Phase.SERVING for server in pool.members)
        tried = {} if serving else (yield from trial_start(parts, {pool: revision}))
        pool.services = tried.get(pool, pool.services)
        yield from rolling_replace(parts, pool, revision)
    return [f"restarted {server}" for pool in pools for server in pool.members if server not in before]


def trial_start(parts: Parts, revisions: Mapping[Pool, Revision]) -> Operation:
    """Start one server of each revision, and stop it again. Return the services of each."""
    # A second copy of an ordinary program would compete with the first for its ports and files.
    probes = {
        pool: probe(parts, pool, revision) for pool, revision in revisions.items() if not pool.is_command
    }
    try:
        yield from wait_until_ready(probes.values())
    finally:
        for server in probes.values():
            parts.manager.retire(server, parts.now)
    return {pool: server.lifecycle.services for pool, server in probes.items()}


def rolling_replace(parts: Parts, pool: Pool, revision: Revision) -> Operation:
    """Replace a pool's servers one by one. If a new server cannot start, the old ones stay."""
    old, pool.revision = pool.revision, revision
    pool.failed_replacement, pool.replacement_failures, pool.replace_at = None, 0, 0.0
    parts.mark_changed(pool)
    if not pool.active:
        return
    for server in pool.members:
        if server.phase in (Phase.BACKOFF, Phase.DEAD):
            parts.manager.retire(server, parts.now)
    try:
        yield from start_pools(parts, [pool])
        while pool.active and (
            is_replacing(pool) or any(s.revision.number < revision.number for s in pool.servers)
        ):
            if pool.failed_replacement is not None:
                raise start_failure(pool.failed_replacement)
            if pool.revision.number < revision.number:
                raise Refused(f"another restart of {pool.entry.name} has failed")
            yield
    except Refused:
        if pool.revision is revision:
            pool.revision = old
            for server in pool.members:
                server.lifecycle.replace_reason = None
            parts.mark_changed(pool)
        raise
