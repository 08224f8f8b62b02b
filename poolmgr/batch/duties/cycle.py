"""One look at the database, in one transaction."""

import math
from dataclasses import dataclass, field

from poolmgr import linux
from poolmgr.batch.rules.servers import Server
from poolmgr.batch.store.records import Record, Records
from poolmgr.batch.workers import Worker


@dataclass
class Cycle:
    records: Records
    name: str
    servers: dict[str, Server]
    active: list[Record] = field(default_factory=list)
    again: float = math.inf  # when the next is due at the latest
    filled: bool = False  # it has taken the last slot

    # For when it has been committed.
    notes: list[str] = field(default_factory=list)
    started: list[Record] = field(default_factory=list)
    withdrawn: list[Record] = field(default_factory=list)
    doomed: list[Worker] = field(default_factory=list)
    awaited: list[linux.Process] = field(default_factory=list)  # the end of one calls for the next cycle
    purged: list[int] = field(default_factory=list)
    never_ran: set[int] = field(default_factory=set)  # of those; a file with such a number is another run's

    @property
    def now(self) -> float:
        return self.records.now

    @property
    def server(self) -> Server:
        return self.servers[self.name]

    def wake_by(self, when: float) -> None:
        self.again = min(self.again, when)
