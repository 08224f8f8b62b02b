"""Applying an edited file to a running domain.

First every new or changed program must start; until then nothing is given up. Then the settings are
replaced at once, and changed servers are renewed one by one. Whatever the file has taken away, an entry
or one of its services, is drained before it goes.
"""

from collections.abc import Callable, Mapping

from poolmgr.config.differences import differences
from poolmgr.config.settings import Entry, Settings
from poolmgr.core.dispatch.draining import Closing
from poolmgr.core.domain import Domain, Operation, Refused
from poolmgr.core.model.pool import POLICY_KEYS, Pool, tunables, tuned
from poolmgr.core.model.server import Revision
from poolmgr.core.operations.boot import require_equal_services, start_pools
from poolmgr.core.operations.restart import prove, renew
from poolmgr.core.operations.shutdown import stop_pools
from poolmgr.core.operations.tuning import configure, contradiction


def preview(domain: Domain, settings: Settings) -> list[str]:
    registry = domain.registry
    for keyword, field in (("DOMAINID", "name"), ("STATEDIR", "state_dir"), ("TRANSPORT", "native")):
        if getattr(settings, field) != getattr(registry.settings, field):
            raise Refused(f"{keyword} cannot change while the domain runs: shut it down and boot it")
    changes = differences(registry.settings, settings)
    for entry in settings.entries:
        if pool := registry.pools.get(entry.key):
            lapsed = pool.overrides.keys() - _surviving(pool, entry).keys()
            changes += [f"{entry.name}: the file's {key} replaces `poolmgr set`'s" for key in sorted(lapsed)]
            if pool.written.launch == entry.launch != pool.build.launch:
                changes.append(f"{entry.name}: new servers, which the last reload could not start")
    return changes


def reload(domain: Domain, settings: Settings, commit: Callable[[Settings], None]) -> Operation:
    """`commit` applies what is the shell's to apply, and may still refuse."""
    if domain.reloading:
        raise Refused("another reload is under way; try again when it has finished")
    domain.reloading = True
    try:
        registry = domain.registry
        while any(pool.removed for pool in registry.pools.values()):
            yield
        changes = preview(domain, settings)
        entries = {entry.key: entry for entry in settings.entries}
        going = [pool for key, pool in registry.pools.items() if key not in entries]
        builds = {
            pool: registry.build(entries[key])
            for key, pool in registry.pools.items()
            if key in entries and entries[key].launch != pool.build.launch
        }
        for pool in going:
            pool.removed = True
        added = [
            registry.add(entry, rank, domain.now)
            for rank, entry in enumerate(settings.entries)
            if entry.key not in registry.pools
        ]
        domain.unsaved = True
        try:
            # An added entry that takes over a queue must not be handed requests for services that it lacks.
            vacated = {pool.entry.rqaddr for pool in going if pool.active} - {None}
            heirs = {pool: pool.build for pool in added if pool.entry.rqaddr in vacated}
            changed = {pool: build for pool, build in builds.items() if pool.active}
            offers = yield from prove(domain, changed | heirs)
            late = [pool for pool in heirs if pool in offers and _dropped(domain, pool, offers[pool])]
            for pool in late:
                pool.services = None
                domain.touch(pool)
            yield from start_pools(domain, [pool for pool in added if pool not in late])
            require_equal_services(
                {pool: pool.services for pool in registry.pools.values() if pool.active} | offers
            )
            commit(settings)
        except Exception:
            for pool in going:
                pool.removed = False
            for pool in added:
                pool.removed = True
            for pool in going:
                configure(domain, pool, pool.written, pool.overrides)
            yield from _remove(domain, added)
            raise
        _apply(domain, settings)
        domain.shell.log(
            "info", "reload", "reloaded: " + ("; ".join(changes) or "the .ubb file has not changed")
        )
        try:
            yield from _replace(domain, builds | {pool: pool.build for pool in late}, offers, going)
        except Exception:
            yield from _remove(domain, going)
            for pool in late:  # only now, since they lack services that the accepted work may need
                pool.active = not pool.halted
                domain.touch(pool)
            raise
        return changes
    finally:
        domain.reloading = False


def _remove(domain: Domain, pools: list[Pool]) -> Operation:
    with domain.drains.begin(domain.drains.closing_without(pools), pools) as drain:
        yield from domain.drains.finish(drain, lambda: domain.now)
        yield from stop_pools(domain, drain, pools)


def _dropped(domain: Domain, pool: Pool, offer: frozenset[str]) -> Closing:
    """What the pool's queues cease to offer when its new servers join them."""
    queues = domain.registry.queues_of(pool)
    before = {queue: queue.offered.union(*(it.services or () for it in queue.pools)) for queue in queues}
    return {queue: names - offer for queue, names in before.items() if names - offer}


def _replace(
    domain: Domain, builds: Mapping[Pool, Revision], offers: Mapping[Pool, frozenset[str]], going: list[Pool]
) -> Operation:
    """Pools that give up no service are renewed first, since their old servers may use what is going."""
    drains = domain.drains

    def renewed(pool: Pool) -> Operation:
        if not pool.active and not pool.halted:
            yield from start_pools(domain, [pool])
        else:
            yield from renew(domain, pool, builds[pool])
        pool.services = offers.get(pool, pool.services if pool.active else None)
        domain.touch(pool)

    dropped = {pool: _dropped(domain, pool, offers[pool]) for pool in builds if pool in offers}
    shrinking = {pool: closing for pool, closing in dropped.items() if closing}
    for pool in builds:
        if pool not in shrinking:
            yield from renewed(pool)
    # A service that moves to a shrinking pool stays open in its old queue for as long as it can.
    gains = {pool: offers[pool] - next(iter(shrinking[pool])).offered for pool in shrinking}
    moving = frozenset().union(*gains.values())
    narrowed = {queue: names for each in shrinking.values() for queue, names in each.items()}
    leaving = {
        queue: names for queue, names in drains.closing_without(going).items() if queue not in narrowed
    }
    closing = narrowed | leaving
    with drains.begin({queue: names - moving for queue, names in closing.items()}, going) as drain:
        yield from drains.finish(drain, lambda: domain.now)
        for pool in sorted(shrinking, key=lambda pool: not gains[pool]):
            with drains.begin({queue: names & moving for queue, names in shrinking[pool].items()}) as rest:
                yield from drains.finish(rest, lambda: domain.now)
                yield from renewed(pool)
        with drains.begin({queue: names & moving for queue, names in leaving.items()}) as rest:
            yield from drains.finish(rest, lambda: domain.now)
            yield from stop_pools(domain, drain, going)


def _apply(domain: Domain, settings: Settings) -> None:
    domain.registry.adopt(settings)
    for rank, entry in enumerate(settings.entries):
        pool = domain.registry.pools[entry.key]
        pool.rank = rank
        configure(domain, pool, entry, _surviving(pool, entry))
    domain.routes.configure(settings)


def _surviving(pool: Pool, entry: Entry) -> dict[str, float]:
    """An override lasts until the file changes its key, or contradicts it."""
    old, new = tunables(pool.written), tunables(entry)
    changed = {key for key in new if old[key] != new[key]}
    if "TARGETWAIT" in changed or ("TARGETWAIT" in pool.overrides and changed & POLICY_KEYS):
        changed |= POLICY_KEYS  # each policy takes the place of the other
    kept = {key: value for key, value in pool.overrides.items() if key not in changed}
    if contradiction(tuned(entry, kept)):
        return {key: value for key, value in kept.items() if key not in ("MIN", "MAX")}
    return kept
