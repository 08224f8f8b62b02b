"""Applying an edited file to a running domain.

First every new or changed program must start; until then nothing is given up. Then the settings are
replaced at once, changed servers are renewed one by one, and removed entries finish their work and go.
"""

from collections.abc import Callable

from poolmgr.config.differences import differences
from poolmgr.config.settings import Entry, Settings
from poolmgr.core.booting import require_equal_services, start_pools
from poolmgr.core.domain import Domain, Operation, Refused
from poolmgr.core.pool import POLICY_KEYS, Pool, tunables, tuned
from poolmgr.core.renewing import prove, renew
from poolmgr.core.stopping import stop_pools
from poolmgr.core.tuning import configure, contradiction


def preview(domain: Domain, settings: Settings) -> list[str]:
    roster = domain.roster
    for keyword, field in (("DOMAINID", "name"), ("STATEDIR", "state_dir"), ("TRANSPORT", "native")):
        if getattr(settings, field) != getattr(roster.settings, field):
            raise Refused(f"{keyword} cannot change while the domain runs: shut it down and boot it")
    changes = differences(roster.settings, settings)
    for entry in settings.entries:
        if pool := roster.pools.get(entry.key):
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
        roster = domain.roster
        while any(pool.removed for pool in roster.pools.values()):
            yield
        changes = preview(domain, settings)
        entries = {entry.key: entry for entry in settings.entries}
        going = [pool for key, pool in roster.pools.items() if key not in entries]
        builds = {
            pool: roster.build(entries[key])
            for key, pool in roster.pools.items()
            if key in entries and entries[key].launch != pool.build.launch
        }
        for pool in going:
            pool.removed = True
        added = [
            roster.add(entry, rank, domain.now)
            for rank, entry in enumerate(settings.entries)
            if entry.key not in roster.pools
        ]
        try:
            offers = yield from prove(domain, {pool: build for pool, build in builds.items() if pool.active})
            yield from start_pools(domain, added)
            require_equal_services(
                {pool: pool.services for pool in roster.pools.values() if pool.active} | offers
            )
            commit(settings)
        except Refused:
            _swap(domain, stay=going, leave=added)
            raise
        _apply(domain, settings)
        domain.shell.log(
            "info", "reload", "reloaded: " + ("; ".join(changes) or "the .ubb file has not changed")
        )
        try:
            for pool, build in builds.items():
                yield from renew(domain, pool, build)
                pool.services = offers.get(pool, pool.services if pool.active else None)
                domain.touch(pool)
            yield from stop_pools(domain, going)
        except Refused:
            _swap(domain, stay=[], leave=going)
            raise
        return changes
    finally:
        domain.reloading = False


def _apply(domain: Domain, settings: Settings) -> None:
    domain.roster.settings = settings
    for rank, entry in enumerate(settings.entries):
        pool = domain.roster.pools[entry.key]
        pool.rank = rank
        configure(domain, pool, entry, _surviving(pool, entry))
    domain.routes.configure(settings)


def _swap(domain: Domain, *, stay: list[Pool], leave: list[Pool]) -> None:
    for pool in leave:
        pool.removed, pool.active = True, False
        domain.touch(pool)
    for pool in stay:
        pool.removed = False
        configure(domain, pool, pool.written, pool.overrides)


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
