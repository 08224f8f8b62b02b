"""One look at the database, in one transaction."""

import math
from dataclasses import dataclass, field

from poolmgr.batch.execution.identity import ProcessIdentity
from poolmgr.batch.rules.agents import AgentState
from poolmgr.batch.store.records import Records, RequestRecord
from poolmgr.runtime import linux


@dataclass
class Cycle:
    records: Records
    name: str
    servers: dict[str, AgentState]
    active: list[RequestRecord] = field(default_factory=list)
    again: float = math.inf  # when the next is due at the latest
    filled: bool = False  # it has taken the last slot

    # For when it has been committed.
    notes: list[str] = field(default_factory=list)
    started: list[RequestRecord] = field(default_factory=list)
    withdrawn: list[RequestRecord] = field(default_factory=list)
    doomed: list[ProcessIdentity] = field(default_factory=list)
    awaited: list[linux.Process] = field(default_factory=list)  # the end of one calls for the next cycle
    purged: list[int] = field(default_factory=list)
    never_ran: set[int] = field(default_factory=set)  # of those; a file with such a number is another run's

    @property
    def now(self) -> float:
        return self.records.now

    @property
    def server(self) -> AgentState:
        return self.servers[self.name]

    def wake_by(self, when: float) -> None:
        self.again = min(self.again, when)
