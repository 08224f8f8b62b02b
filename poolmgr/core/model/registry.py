"""Which pools, queues and SRVIDs a domain has."""

import itertools
from collections.abc import Iterable, Iterator

from poolmgr.config.settings import Entry, Settings
from poolmgr.core.model.pool import Pool
from poolmgr.core.model.queue import Queue
from poolmgr.core.model.server import Revision, Server
from poolmgr.core.scaling.target_wait.policy import TargetWaitPolicy
from poolmgr.core.scaling.watermarks import WaterMarkPolicy


class Registry:
    def __init__(self, settings: Settings) -> None:
        self.adopt(settings)
        self.pools: dict[str, Pool] = {}
        self.queues: dict[str, Queue] = {}
        self.builds = 0
        # By group and SRVID, the keys of the pools that have ever had a right to it.
        self._claims: dict[tuple[str, int], set[str]] = {}

    def adopt(self, settings: Settings) -> None:
        self.settings = settings
        self._written = {entry.key for entry in settings.entries}

    @property
    def servers(self) -> Iterator[Server]:
        return (server for pool in self.pools.values() for server in pool.servers)

    def build(self, entry: Entry) -> Revision:
        self.builds += 1
        return Revision(entry.launch, self.builds)

    def add(self, entry: Entry, rank: int, now: float) -> Pool:
        pool = self.pools[entry.key] = Pool(entry, self.build(entry), rank)
        self.claim(pool, pool.written_ids)
        if entry.rqaddr is not None:
            self._join(self.queues.get(entry.rqaddr) or Queue(entry.rqaddr, None), pool, now)
        return pool

    def queue_for(self, pool: Pool, srvid: int, now: float) -> Queue:
        """The pool's MSSQ queue, or else the queue of this SRVID alone."""
        if pool.entry.rqaddr is not None:
            return self.queues[pool.entry.rqaddr]
        if srvid in pool.own_queues:
            return pool.own_queues[srvid]
        name = f"{pool.entry.grpno:05}.{srvid:05}"
        while name in self.queues:  # held by an entry that a reload is removing
            name += "+"
        queue = pool.own_queues[srvid] = Queue(name, srvid)
        return self._join(queue, pool, now)

    def queues_of(self, pool: Pool) -> list[Queue]:
        if pool.entry.rqaddr is not None:
            return [self.queues[pool.entry.rqaddr]]
        return list(pool.own_queues.values())

    def delete(self, queue: Queue) -> None:
        del self.queues[queue.name]
        if queue.srvid is not None:
            del queue.pools[0].own_queues[queue.srvid]

    def claim(self, pool: Pool, srvids: Iterable[int]) -> None:
        group, key = pool.entry.group, pool.entry.key
        for srvid in srvids:
            self._claims.setdefault((group, srvid), set()).add(key)

    def free_srvids(self, pool: Pool) -> Iterator[int]:
        """The lowest first. `set MAX=` can take a pool past its own range, and so past its neighbours'."""
        taken = pool.stopped_ids.keys() | {server.srvid for server in pool.servers}
        for srvid in itertools.count(pool.entry.srvid):
            if srvid not in taken:
                others = map(self.pools.get, self._claims.get((pool.entry.group, srvid), ()))
                if not any(other and other is not pool and other.holds(srvid) for other in others):
                    yield srvid

    def configure(self, queue: Queue, now: float) -> None:
        """Give a queue the limits and policy of its entries. An unchanged policy keeps its clock."""
        entries = [pool.entry for pool in queue.pools if not pool.removed] or [queue.pools[0].entry]
        queue.max_depth = min(entry.max_queue for entry in entries)
        queue.max_bytes = min(entry.max_queue_bytes for entry in entries)
        marks = next((entry.spawn for entry in entries if entry.spawn and entry.rqaddr), None)
        target = next((entry.target_wait for entry in entries if entry.target_wait and entry.rqaddr), None)
        reach, old = self.settings.reach, queue.policy
        if target is not None:
            queue.policy = old if isinstance(old, TargetWaitPolicy) else TargetWaitPolicy(target, queue, now)
            queue.policy.target = target
        elif marks is None:
            queue.policy = None
        elif not (isinstance(old, WaterMarkPolicy) and (old.marks, old.reach) == (marks, reach)):
            queue.policy = WaterMarkPolicy(marks, reach, now)

    def has_dropped(self, pool: Pool) -> bool:
        """Until a reload has replaced the settings, it may fail, and a pool that it removes be kept."""
        return pool.removed and pool.entry.key not in self._written

    def named(self, name: str) -> list[Pool]:
        """The pools that a server's name or a queue's stands for."""
        pools = [pool for pool in self.pools.values() if name in (pool.entry.name, pool.entry.rqaddr)]
        if not pools and name in self.queues:
            pools = self.queues[name].pools
        return [pool for pool in pools if not pool.removed]

    def _join(self, queue: Queue, pool: Pool, now: float) -> Queue:
        self.queues[queue.name] = queue
        queue.pools.append(pool)
        self.configure(queue, now)
        return queue


def stages(pools: Iterable[Pool]) -> list[list[Pool]]:
    """Boot order: equal SEQUENCE numbers together, ascending, then the rest one by one in file order."""

    def place(pool: Pool) -> tuple[int, int]:
        return (1, pool.rank) if pool.entry.sequence is None else (0, pool.entry.sequence)

    return [list(stage) for _, stage in itertools.groupby(sorted(pools, key=place), key=place)]
