"""What an upgrade of poolmgr does to a domain's servers. Each operation can be repeated after a crash."""

from collections.abc import Callable, Collection

from poolmgr.config.settings import Kind
from poolmgr.core.model.entities import Pool
from poolmgr.core.model.registry import boot_order
from poolmgr.core.operations.boot import start_pools
from poolmgr.core.operations.restart import limit_wait, rolling_replace
from poolmgr.core.operations.shutdown import stop_pools
from poolmgr.core.parts import Parts
from poolmgr.core.values import NO_PROCESS, Operation, Refused

Say = Callable[[str], None]  # takes a sentence about something that has been done


def batch_pools(parts: Parts) -> list[str]:
    """Return the keys of the running pools of the batch scheduler."""
    return [key for key, pool in parts.registry.pools.items() if pool.active and _is_batch(pool)]


def stop(parts: Parts, keys: Collection[str], wait: float | None, say: Say) -> Operation:
    """Stop pools once they have finished their work. An agent is told first, so that it starts no more."""
    pools = _pools(parts, keys)
    servers = [server for pool in pools for server in pool.servers]
    for pool in pools:
        pool.halted = True
    for server in servers:
        if "closing" in server.lifecycle.hooks and server.phase not in NO_PROCESS:
            parts.shell.run_hook(server, "closing")
    with (
        limit_wait(parts, wait, pools, drains_too=True) as killed,
        parts.drains.begin(parts.drains.closing_without(pools), pools) as drain,
    ):
        yield from parts.drains.finish(drain, lambda: parts.now)
        yield from stop_pools(parts, drain, pools)
    for text in (*killed, *(f"stopped {server}" for server in servers)):
        say(text)


def start(parts: Parts, keys: Collection[str], say: Say) -> Operation:
    """Start the pools that `stop` has stopped. If one cannot start, they all stay stopped."""
    pools = [pool for pool in _pools(parts, keys) if not pool.active]
    for pool in pools:
        pool.revision = parts.registry.new_revision(pool.configured)
    try:
        yield from start_pools(parts, pools)
    except Refused:
        for pool in pools:
            pool.active, pool.halted = False, True
            parts.mark_changed(pool)
        raise
    for server in [server for pool in pools for server in pool.members]:
        say(f"started {server}")


def replace_old_servers(parts: Parts, last_old_revision: int, wait: float | None, say: Say) -> Operation:
    """Replace the servers of that revision or an earlier one. Batch servers, whose runs are long, go last."""

    def is_old(pool: Pool) -> bool:
        running = (server for server in pool.servers if server.phase not in NO_PROCESS)
        return pool.active and any(server.revision.number <= last_old_revision for server in running)

    in_order = [pool for step in boot_order(parts.registry.pools.values()) for pool in step]
    for pool in filter(is_old, sorted(in_order, key=_is_batch)):
        if pool.is_command:
            say(f"left {pool.entry.name} running, since it is a COMMAND")
            continue
        is_begun = pool.revision.number > last_old_revision
        revision = pool.revision if is_begun else parts.registry.new_revision(pool.configured)
        with limit_wait(parts, wait, [pool]) as killed:
            yield from rolling_replace(parts, pool, revision)
        new = sorted(pool.members, key=lambda server: server.srvid)
        for text in (*killed, *(f"restarted {server}" for server in new)):
            say(text)


def _is_batch(pool: Pool) -> bool:
    launch = pool.configured.launch
    return launch.kind is Kind.MODULE and launch.program.startswith("poolmgr.batch.")


def _pools(parts: Parts, keys: Collection[str]) -> list[Pool]:
    return [pool for key, pool in parts.registry.pools.items() if key in keys and not pool.removed]
