"""One server: a SRVID, and the process that holds it for now."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING

from poolmgr.config.settings import ProcessSpec
from poolmgr.core.lifecycle.restarts import Lives

if TYPE_CHECKING:
    from poolmgr.core.model.pool import Pool
    from poolmgr.core.model.queue import Queue
    from poolmgr.core.model.request import Request


STATES = "dead", "backoff", "busy", "draining", "starting", "idle"  # in `status`, the most notable first


class Phase(StrEnum):
    STARTING = "starting"
    SERVING = "serving"
    DRAINING = "draining"  # will be told to stop when its work is done
    STOPPING = "stopping"  # has been told to stop
    KILLED = "killed"  # its exit will count as a crash
    BACKOFF = "backoff"
    DEAD = "dead"
    GONE = "gone"


_NEXT = {
    Phase.STARTING: {Phase.SERVING, Phase.STOPPING, Phase.KILLED, Phase.BACKOFF, Phase.DEAD, Phase.GONE},
    Phase.SERVING: {Phase.DRAINING, Phase.KILLED, Phase.BACKOFF, Phase.DEAD},
    Phase.DRAINING: {Phase.STOPPING, Phase.GONE},
    Phase.STOPPING: {Phase.GONE},
    Phase.KILLED: {Phase.STOPPING, Phase.BACKOFF, Phase.DEAD, Phase.GONE},
    Phase.BACKOFF: {Phase.STARTING, Phase.GONE},
    Phase.DEAD: {Phase.GONE},
    Phase.GONE: set(),
}

LEAVING = frozenset({Phase.DRAINING, Phase.STOPPING})
NO_PROCESS = frozenset({Phase.BACKOFF, Phase.DEAD, Phase.GONE})


class Role(StrEnum):
    """What a start is for. A server that becomes ready is a member from then on."""

    MEMBER = "member"  # a failed start is a crash like any other
    FOUNDER = "founder"  # `boot` waits for it, and a failed start is final
    SUCCESSOR = "successor"  # takes the place of `predecessor` once ready
    PROBE = "probe"  # only shows that the program starts, and what it offers


@dataclass(frozen=True)
class Revision:
    """A launch, numbered so that `restart` can ask for the same program with fresh code."""

    launch: ProcessSpec
    number: int


@dataclass(frozen=True)
class Exit:
    """How a process ended."""

    cause: str  # completes "the server ...": "was killed by SIGKILL"
    detail: str = ""  # its traceback, stack or last output
    last_attempt: int | None = None  # the last that it began, if that is known
    clean: bool = False  # as a server that is told to stop should end
    blameless: bool = False  # its program never ran, through no fault of its own
    aborted: bool = False  # killed on purpose, to end its request


class Server:
    def __init__(self, pool: Pool, srvid: int, queue: Queue, build: Revision, role: Role, now: float) -> None:
        self.pool = pool
        self.srvid = srvid
        self.queue = queue
        self.build = build
        self.role = role
        self.phase = Phase.STARTING
        self.since = now  # when it entered the phase
        self.forked_at = now  # later than its start, if it had to wait for a template
        self.idle_since = now
        self.slots = 1
        self.running: dict[int, Request] = {}
        self.due = math.inf  # when `running` is next checked for requests that are overdue
        self.services: frozenset[str] | None = None  # None until it has said
        self.done = self.load_done = 0
        self.tally: defaultdict[str, int] = defaultdict(int)  # of what it has done, by service
        self.lives = Lives(now)
        self.streak = 0  # crashes in a row
        self.fault: str | None = None  # why its last process was killed or ended
        self.detail = ""
        self.worn: str | None = None  # why it is to be replaced
        self.excused = False  # it is on its way out, by its own wish
        self.oversized = False  # above MAXRSS before its first request
        self.watchers: list[list[Server]] = []  # it joins each of these lists if it goes without being ready
        self.predecessor: Server | None = None

    def __str__(self) -> str:
        return f"{self.pool.entry.name} {self.pool.entry.group}/{self.srvid}"

    @property
    def state(self) -> str:
        """The phase as `status` names it."""
        if self.phase is Phase.SERVING:
            return "busy" if self.running else "idle"
        return "draining" if self.phase in (Phase.STOPPING, Phase.KILLED) else self.phase.value

    @property
    def seated(self) -> bool:
        """Whether it counts towards MIN and MAX."""
        return self.phase not in LEAVING and self.role in (Role.MEMBER, Role.FOUNDER)

    def enter(self, phase: Phase, now: float) -> None:
        if phase not in _NEXT[self.phase]:
            raise AssertionError(f"{self} cannot go from {self.phase} to {phase}")
        self.queue.move(self.phase, phase, now)
        self.queue.free.pop(self, None)
        self.phase = phase
        self.since = now
        if phase is Phase.GONE and self.services is None:
            for failed in self.watchers:
                failed.append(self)
        elif phase is Phase.SERVING:
            self.watchers.clear()
