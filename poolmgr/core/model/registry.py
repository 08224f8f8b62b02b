"""The pools, queues and SRVIDs that a domain has, and finding those that a command names."""

import itertools
from collections.abc import Callable, Iterable, Iterator

from poolmgr.config.settings import MESSAGE_SERVER, Entry, Settings
from poolmgr.core.model.entities import Pool, Queue, Server
from poolmgr.core.model.policy import Policy
from poolmgr.core.values import STORE_SERVICE, Refused, Revision, Selection
from ubb.spelling import closest

PolicyFactory = Callable[[Queue, list[Entry], Settings, float], Policy | None]


class Registry:
    def __init__(self, settings: Settings, policy_for: PolicyFactory) -> None:
        self.set_settings(settings)
        self.pools: dict[str, Pool] = {}
        self.queues: dict[str, Queue] = {}
        self.last_revision = 0
        self._policy_for = policy_for
        # The keys of the pools that have ever had a right to a SRVID, by group and SRVID.
        self._claims: dict[tuple[str, int], set[str]] = {}

    def set_settings(self, settings: Settings) -> None:
        self.settings = settings
        self._keys_in_file = {entry.key for entry in settings.all_entries}

    @property
    def servers(self) -> Iterator[Server]:
        return (server for pool in self.pools.values() for server in pool.servers)

    @property
    def application_pools(self) -> list[Pool]:
        """All the pools but those of the system servers."""
        return [pool for pool in self.pools.values() if not pool.entry.is_system]

    def new_revision(self, entry: Entry) -> Revision:
        self.last_revision += 1
        return Revision(entry.launch, self.last_revision)

    def add(self, entry: Entry, rank: int, now: float) -> Pool:
        pool = self.pools[entry.key] = Pool(entry, self.new_revision(entry), rank)
        if entry.key == MESSAGE_SERVER:  # so that a send waits for it to start
            pool.services = frozenset([STORE_SERVICE])
        self.claim(pool, pool.configured_ids)
        if entry.rqaddr is not None:
            self._join(self.queues.get(entry.rqaddr) or Queue(entry.rqaddr, None), pool, now)
        return pool

    def has(self, pool: Pool) -> bool:
        """An operation may still refer to a pool that a reload has since removed."""
        return self.pools.get(pool.entry.key) is pool

    def has_dropped(self, pool: Pool) -> bool:
        """A removal is final only once the reload has replaced the settings. Until then it may fail."""
        return pool.removed and pool.entry.key not in self._keys_in_file

    def queue_for(self, pool: Pool, srvid: int, now: float) -> Queue:
        """Return the pool's MSSQ queue, or else the SRVID's own queue, which is created if need be."""
        if pool.entry.rqaddr is not None:
            return self.queues[pool.entry.rqaddr]
        if srvid in pool.own_queues:
            return pool.own_queues[srvid]
        name = f"{pool.entry.grpno:05}.{srvid:05}"
        while name in self.queues:  # the name belongs to an entry that a reload is removing
            name += "+"
        queue = pool.own_queues[srvid] = Queue(name, srvid)
        return self._join(queue, pool, now)

    def queues_of(self, *pools: Pool) -> list[Queue]:
        found: dict[Queue, None] = {}
        for pool in pools:
            name = pool.entry.rqaddr
            found |= dict.fromkeys(pool.own_queues.values() if name is None else [self.queues[name]])
        return list(found)

    def delete(self, queue: Queue) -> None:
        del self.queues[queue.name]
        if queue.srvid is not None:
            del queue.pools[0].own_queues[queue.srvid]

    def claim(self, pool: Pool, srvids: Iterable[int]) -> None:
        group, key = pool.entry.group, pool.entry.key
        for srvid in srvids:
            self._claims.setdefault((group, srvid), set()).add(key)

    def free_srvids(self, pool: Pool) -> Iterator[int]:
        """Yield the lowest first. `set MAX=` can take a pool past its own range and its neighbours'."""
        taken = pool.stopped_ids.keys() | {server.srvid for server in pool.servers}
        for srvid in itertools.count(pool.entry.srvid):
            if srvid not in taken:
                others = map(self.pools.get, self._claims.get((pool.entry.group, srvid), ()))
                if not any(other and other is not pool and other.holds(srvid) for other in others):
                    yield srvid

    def configure(self, queue: Queue, now: float) -> None:
        """Give a queue the limits and the policy of its entries."""
        entries = [pool.entry for pool in queue.pools if not pool.removed] or [queue.entry]
        queue.dispatch.max_depth = min(entry.max_queue for entry in entries)
        queue.dispatch.max_bytes = min(entry.max_queue_bytes for entry in entries)
        queue.lifecycle.policy = self._policy_for(queue, entries, self.settings, now)

    def named(self, name: str) -> list[Pool]:
        """Return the pools that the name of a server or a queue stands for."""
        pools = [pool for pool in self.pools.values() if name in (pool.entry.name, pool.entry.rqaddr)]
        if not pools and name in self.queues:
            pools = self.queues[name].pools
        return [pool for pool in pools if not pool.removed]

    def select(self, selection: Selection) -> list[Pool]:
        """Return the pools that a command names. Raise Refused if it names something unknown."""
        name, group, srvid = selection.name, selection.group, selection.srvid
        pools = [pool for pool in self.pools.values() if not (pool.removed or selection.nothing)]
        if name is not None:
            names = [pool.entry.name for pool in pools] + list(self.queues)
            if not (pools := self.named(name)):
                raise _unknown("server or queue", name, names)
        if group is not None:
            groups = [pool.entry.group for pool in pools]
            if not (pools := [pool for pool in pools if pool.entry.group == group]):
                raise _unknown("group", group, groups)
        if srvid is not None:
            holders = [
                pool for pool in pools if srvid in (*pool.stopped_ids, *(s.srvid for s in pool.servers))
            ]
            pools = holders or [pool for pool in pools if 0 <= srvid - pool.entry.srvid < pool.entry.max]
            if not pools:
                raise Refused(f"no server has SRVID {srvid}; `poolmgr status` lists them")
        return pools

    def _join(self, queue: Queue, pool: Pool, now: float) -> Queue:
        self.queues[queue.name] = queue
        queue.pools.append(pool)
        self.configure(queue, now)
        return queue


def _unknown(kind: str, name: str, known: list[str]) -> Refused:
    if meant := closest(name, known, most=len(known)):
        return Refused(f"there is no {kind} named {name!r}; did you mean {meant}?")
    return Refused(f"there is no {kind} named {name!r}; there are {', '.join([*dict.fromkeys(known)][:20])}")


def boot_order(pools: Iterable[Pool]) -> list[list[Pool]]:
    """Group pools by ascending SEQUENCE. Those without one come last, one by one in the order of the file."""

    def position(pool: Pool) -> tuple[int, int]:
        return (1, pool.rank) if pool.entry.sequence is None else (0, pool.entry.sequence)

    return [list(group) for _, group in itertools.groupby(sorted(pools, key=position), key=position)]
