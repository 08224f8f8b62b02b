"""The real core with imagined servers, which take the time that a request says and never crash."""

import heapq
import itertools
import math
from collections.abc import Callable
from typing import Any

from poolmgr.core.domain import Domain, Refused
from poolmgr.core.model.request import Failure, Request
from poolmgr.core.model.server import Exit, Server
from poolmgr.core.operations import boot
from poolmgr.core.shell import Level
from poolmgr.errors import Error
from poolmgr.loadtest.simulation.model import DomainModel


class SimulatedShell:
    """The domain's shell. A request's payload is its service time."""

    def __init__(
        self,
        model: DomainModel,
        answered: Callable[[Request], None] = lambda request: None,
        failed: Callable[[Request, Failure], None] = lambda request, failure: None,
    ) -> None:
        self.now = 0.0
        self.domain = Domain(model.settings, self, 0.0)
        self._model = model
        self._answered = answered
        self._failed = failed
        self._agenda: list[tuple[float, int, Callable[[Server, int], None], Server, int]] = []
        self._order = itertools.count()
        self._processes: dict[Server, int] = {}  # each one's number, since a server can have another later
        self._boot()

    def step(self, until: float) -> bool:
        """Do the next thing that is due by then. If there is none, go to that time and return False."""
        domain, agenda = self.domain, self._agenda
        if domain.manager.changed:
            domain.advance(self.now)
        timer = domain.timers.next_at()
        if agenda and agenda[0][0] <= timer and agenda[0][0] <= until:
            self.now, _, action, server, number = heapq.heappop(agenda)
            action(server, number)
        elif timer <= until and timer != math.inf:
            self.now = max(self.now, timer)
            domain.advance(self.now)
        else:
            self.now = until if until != math.inf else self.now
            return False
        return True

    def run(self, server: Server, request: Request) -> bool:
        self._after(request.payload, self._finish, server, request.attempt)
        return True

    def fail(self, request: Request, failure: Failure) -> None:
        self._failed(request, failure)

    def start(self, server: Server) -> None:
        number = self._processes[server] = next(self._order)
        self._after(self._model.start_time(server.pool.entry), self._ready, server, number)

    def stop(self, server: Server, *, ready: bool) -> None:
        self._end(server, clean=True)

    def kill(self, server: Server) -> None:
        self._end(server, clean=False)

    def restarted(self, server: Server) -> None:
        pass

    def remember(self, server: Server) -> None:
        pass

    def shortage(self) -> str | None:
        return None

    def log(self, level: Level, event: str, message: str, **fields: object) -> None:
        pass

    def _boot(self) -> None:
        results: list[Any] = []
        self.domain.begin(boot.boot(self.domain), results.append)
        self.domain.advance(self.now)
        while not results and self.step(math.inf):
            self.domain.advance(self.now)
        if isinstance(results[0], Refused):
            raise Error(f"the domain would not boot: {results[0]}")

    def _after(
        self, delay: float, action: Callable[[Server, int], None], server: Server, number: int
    ) -> None:
        heapq.heappush(self._agenda, (self.now + delay, next(self._order), action, server, number))

    def _ready(self, server: Server, number: int) -> None:
        if self._processes.get(server) == number:
            self.domain.ready(server, self._model.offers[server.pool.entry.key], 1, self.now)

    def _finish(self, server: Server, attempt: int) -> None:
        if request := self.domain.broker.finish(server, attempt, self.now):
            self._answered(request)

    def _end(self, server: Server, *, clean: bool) -> None:
        if self._processes.pop(server, None) is not None:
            self._after(0.0, self._exited, server, clean)

    def _exited(self, server: Server, clean: int) -> None:
        self.domain.exited(server, Exit("exited" if clean else "was killed", clean=bool(clean)), self.now)
