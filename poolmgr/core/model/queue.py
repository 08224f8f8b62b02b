"""The requests waiting in one queue: highest priority first, but every tenth is the oldest.

A request queue, and the servers that read from it.
"""

from __future__ import annotations

from collections import Counter, OrderedDict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from poolmgr.core.model.pool import Pool
from poolmgr.core.model.request import Request
from poolmgr.core.model.server import NO_PROCESS, Phase, Server
from poolmgr.histogram import Histogram

if TYPE_CHECKING:
    from poolmgr.core.dispatch.balancer import LoadBalancer
    from poolmgr.core.scaling.policy import Policy


_OLDEST_EVERY = 10


class Backlog:
    """Every operation takes constant time, on average."""

    def __init__(self) -> None:
        self.depth = 0
        self.load = 0
        self.bytes = 0
        self._by_age: OrderedDict[Request, None] = OrderedDict()
        self._priority = 0  # that they all have, as is usual; else 0, and only then is `_by_priority` kept
        self._by_priority: dict[int, OrderedDict[Request, None]] = {}
        self._taken = 0

    def __iter__(self) -> Iterator[Request]:
        return iter(self._by_age)

    def add(self, request: Request, front: bool) -> None:
        if not self.depth:
            self._priority = request.priority
        elif request.priority != self._priority:
            if not self._by_priority:
                self._by_priority[self._priority], self._priority = self._by_age.copy(), 0
            level = self._by_priority.setdefault(request.priority, OrderedDict())
            level[request] = None
            level.move_to_end(request, last=not front)
        self._by_age[request] = None
        if front:
            self._by_age.move_to_end(request, last=False)
        self.depth += 1
        self.load += request.route.load
        self.bytes += request.size

    def remove(self, request: Request) -> None:
        del self._by_age[request]
        if not self._priority:
            level = self._by_priority[request.priority]
            del level[request]
            if not level:
                del self._by_priority[request.priority]
        self.depth -= 1
        self.load -= request.route.load
        self.bytes -= request.size

    def take(self) -> Request:
        self._taken += 1
        if self._priority or not self._taken % _OLDEST_EVERY:
            request = next(iter(self._by_age))
        else:
            request = next(iter(self._by_priority[max(self._by_priority)]))  # there are 100 at most
        self.remove(request)
        return request


_HISTORY = 20


@dataclass
class Resizes:
    spawns: int = 0
    decays: int = 0
    reversals: int = 0  # a spawn after a decay, or the other way round
    last: int = 0
    run_from: int = 0  # the size before the latest run of like changes
    told: tuple[float, str] | None = None  # that run, in the queue's history

    def count(self, step: int) -> None:
        self.spawns += step > 0
        self.decays += step < 0
        self.reversals += step == -self.last
        self.last = step


class Queue:
    def __init__(self, name: str, srvid: int | None) -> None:
        self.name = name
        self.srvid = srvid  # that of its only server; None for an MSSQ set
        self.pools: list[Pool] = []
        self.servers: dict[Server, None] = {}
        self.policy: Policy | None = None
        self.max_depth = 0
        self.max_bytes = 0
        self.offered: frozenset[str] = frozenset()  # by its servers
        self.services: frozenset[str] = frozenset()  # with what has been advertised and withdrawn since
        self.closed: str | None = None  # why it takes no new requests
        self.rivalries: list[LoadBalancer] = []  # with the queues that offer the same services
        self.waiting = Backlog()
        self.free: dict[Server, None] = {}  # those with a free slot, most recently used last
        self.census: Counter[Phase] = Counter()
        self.running_load = 0
        self.decay_waits = False  # a decay is due as soon as a server is idle
        self.done = 0
        self.waits = Histogram()  # how long those requests waited
        self.runs = Histogram()  # how long servers spent on them
        self.start_time = 0.0  # what its servers have taken lately
        self.resizes = Resizes()
        self._lived = 0.0  # by processes that have ended, less the start times of the others
        self.refused = 0
        self.expired = 0
        self.crashes = 0
        self.history: deque[tuple[float, str]] = deque(maxlen=_HISTORY)

    @property
    def group(self) -> str:
        return self.pools[0].entry.group

    @property
    def threads(self) -> int:
        return self.pools[0].entry.launch.threads

    @property
    def conversational(self) -> bool:
        return self.pools[0].entry.launch.conversational

    @property
    def size(self) -> int:
        """Servers that have a process."""
        census = self.census
        return census.total() - census[Phase.BACKOFF] - census[Phase.DEAD] - census[Phase.GONE]

    @property
    def min(self) -> int:
        return sum(pool.entry.min for pool in self.pools) if self.srvid is None else 1

    @property
    def max(self) -> int:
        return sum(pool.entry.max for pool in self.pools) if self.srvid is None else 1

    @property
    def stalled(self) -> bool:
        """Its servers have crashed and are not back yet."""
        return not self.census[Phase.SERVING] and self.census[Phase.BACKOFF] > 0

    def move(self, old: Phase, new: Phase, now: float) -> None:
        """A server changes its phase. A new one comes from GONE."""
        if old is not Phase.GONE:
            self.census[old] -= 1
        self.census[new] += 1
        self._lived += now * ((new in NO_PROCESS) - (old in NO_PROCESS))
        self.may_have_improved()

    def may_have_improved(self) -> None:
        """As a place for a new request."""
        for rivals in self.rivalries:
            rivals.improved.add(self)

    def server_seconds(self, now: float) -> float:
        return self._lived + self.size * now

    def has_room(self, size: int) -> bool:
        waiting = self.waiting
        return bool(self.free) or (waiting.depth < self.max_depth and waiting.bytes + size <= self.max_bytes)
