"""The servers of one *SERVERS entry, and what an operator has changed about them."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from poolmgr.config.settings import Entry, Kind, WaterMarks
from poolmgr.core.model.server import Phase, Revision, Server

if TYPE_CHECKING:
    from poolmgr.core.model.queue import Queue

_UNWRITTEN_MARKS = WaterMarks(load=False, low=1, terminate=60, high=2, create=50)
_ENTRY_KEYS = {"MIN": "min", "MAX": "max", "MAXQUEUE": "max_queue"}
MARK_KEYS = {"LOW": "low", "TERMINATE": "terminate", "HIGH": "high", "CREATE": "create"}
POLICY_KEYS = frozenset({*MARK_KEYS, "TARGETWAIT"})


def tunables(entry: Entry) -> dict[str, float | None]:
    """An entry's values under the keys of `poolmgr set`."""
    values = {key: getattr(entry, name) for key, name in _ENTRY_KEYS.items()}
    values["TARGETWAIT"] = entry.target_wait
    return values | {key: getattr(entry.spawn, name, None) for key, name in MARK_KEYS.items()}


def tuned(entry: Entry, overrides: Mapping[str, float]) -> Entry:
    fields = {name: int(overrides[key]) for key, name in _ENTRY_KEYS.items() if key in overrides}
    entry = replace(entry, **fields)  # type: ignore[arg-type]
    if marks := {name: overrides[key] for key, name in MARK_KEYS.items() if key in overrides}:
        entry = replace(entry, spawn=replace(entry.spawn or _UNWRITTEN_MARKS, **marks))  # type: ignore[arg-type]
        return replace(entry, target_wait=None)
    if "TARGETWAIT" in overrides:
        return replace(entry, spawn=None, target_wait=overrides["TARGETWAIT"])
    return entry


class Pool:
    def __init__(self, written: Entry, build: Revision, rank: int) -> None:
        self.written = written  # as in the file
        self.entry = written  # with the overrides
        self.overrides: dict[str, float] = {}
        self.build = build
        self.rank = rank  # its place in the file
        self.servers: list[Server] = []
        self.own_queues: dict[int, Queue] = {}  # by SRVID, if it has no RQADDR
        self.services: frozenset[str] | None = None  # None until a server has said
        self.active = False  # booted, and not stopped since
        self.halted = False  # stopped by an operator
        # Single servers stopped by an operator, and the place that each had among the pool's, from 0.
        self.stopped_ids: dict[int, int] = {}
        self.removed = False  # no longer in the file
        self.relay: Server | None = None  # a COMMAND whose successor starts once it has gone
        self.setback: Server | None = None  # the last successor, if it failed to start
        self.setbacks = 0
        self.renew_at = 0.0

    def configure(self, written: Entry, overrides: Mapping[str, float]) -> None:
        self.written = written
        self.overrides = dict(overrides)
        self.entry = tuned(written, overrides)

    @property
    def is_command(self) -> bool:
        return self.build.launch.kind is Kind.COMMAND

    @property
    def floor(self) -> int:
        return self._unstopped(self.entry.min)

    @property
    def ceiling(self) -> int:
        return self._unstopped(self.entry.max)

    @property
    def seated(self) -> list[Server]:
        return [server for server in self.servers if server.seated]

    @property
    def alive(self) -> int:
        """Seated servers that run or will run again."""
        return sum(server.phase is not Phase.DEAD for server in self.seated)

    @property
    def taken(self) -> int:
        """SRVIDs in use. A server that is leaving holds its own until it has gone."""
        return len({server.srvid for server in self.servers} - self.stopped_ids.keys())

    @property
    def written_ids(self) -> range:
        return range(self.written.srvid, self.written.srvid + self.written.max)

    def holds(self, srvid: int) -> bool:
        """Whether other pools of its group must leave the SRVID alone."""
        return not self.removed and (
            srvid in self.written_ids or any(it.srvid == srvid for it in self.servers)
        )

    def stop_one(self, srvid: int) -> None:
        ids = sorted({server.srvid for server in self.seated} - self.stopped_ids.keys())
        if srvid in ids:
            places = (place for place in itertools.count() if place not in self.stopped_ids.values())
            self.stopped_ids[srvid] = next(itertools.islice(places, ids.index(srvid), None))

    def _unstopped(self, count: int) -> int:
        """Of its first so many places."""
        return count - sum(place < count for place in self.stopped_ids.values()) if self.active else 0
