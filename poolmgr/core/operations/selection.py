"""The part of a domain that a command names."""

from dataclasses import dataclass

from poolmgr.core.domain import Refused
from poolmgr.core.model.pool import Pool
from poolmgr.core.model.registry import Registry
from ubb.spelling import closest


@dataclass(frozen=True)
class Selection:
    """Whatever matches every field that is given."""

    name: str | None = None  # a server's or a queue's
    group: str | None = None
    srvid: int | None = None
    nothing: bool = False

    def pools(self, registry: Registry) -> list[Pool]:
        pools = [pool for pool in registry.pools.values() if not (pool.removed or self.nothing)]
        if self.name is not None:
            names = [pool.entry.name for pool in pools] + list(registry.queues)
            pools = registry.named(self.name)
            if not pools:
                raise _unknown("server or queue", self.name, names)
        if self.group is not None:
            groups = [pool.entry.group for pool in pools]
            pools = [pool for pool in pools if pool.entry.group == self.group]
            if not pools:
                raise _unknown("group", self.group, groups)
        if self.srvid is not None:
            holders = [
                pool for pool in pools if self.srvid in (*pool.stopped_ids, *(s.srvid for s in pool.servers))
            ]
            pools = holders or [pool for pool in pools if 0 <= self.srvid - pool.entry.srvid < pool.entry.max]
            if not pools:
                raise Refused(f"no server has SRVID {self.srvid}; `poolmgr status` lists them")
        return pools


def _unknown(kind: str, name: str, known: list[str]) -> Refused:
    if meant := closest(name, known, most=len(known)):
        return Refused(f"there is no {kind} named {name!r}; did you mean {meant}?")
    return Refused(f"there is no {kind} named {name!r}; there are {', '.join([*dict.fromkeys(known)][:20])}")
