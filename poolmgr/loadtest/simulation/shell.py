"""The core's shell in memory, with simulated servers and a simulated clock. The core's tests extend it."""

import heapq
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from poolmgr.config.settings import Settings
from poolmgr.core.domain import Domain
from poolmgr.core.shell import ReplyTransport, RequestView, ServerView
from poolmgr.core.timers import Timers
from poolmgr.core.values import Capabilities, Exit, Failure, Operation, Refused
from poolmgr.errors import Error


@dataclass(eq=False)
class SimulatedProcess:
    server: ServerView
    alive: bool = True
    stopping: bool = False
    last_attempt: int | None = None


class SimulatedShell:
    """A request's payload is its service time. Servers never crash unless `end_process` is called."""

    def __init__(
        self,
        settings: Settings,
        start_time: Callable[[ServerView], float],
        capabilities: Callable[[ServerView], Capabilities],
        transport: ReplyTransport | None = None,
    ) -> None:
        self.now = 0.0
        self.timers = Timers()
        self.domain = Domain(settings, self, transport or ReplyTransport(), self.timers, self.now)
        self.processes: dict[ServerView, SimulatedProcess] = {}
        self.exit_delay = 0.0  # seconds until the domain learns that a process has ended
        self.on_answer: Callable[[RequestView], None] = lambda request: None
        self.on_failure: Callable[[RequestView, Failure], None] = lambda request, failure: None
        self._start_time = start_time
        self._capabilities = capabilities
        self._agenda: list[tuple[float, int, Callable[..., None], tuple[Any, ...]]] = []
        self._order = itertools.count()

    def boot(self) -> None:
        if isinstance(result := self.finish(self.domain.boot()), Refused):
            raise Error(f"the domain would not boot: {result}")

    def advance(self) -> None:
        self.domain.advance(self.now)

    def step(self, until: float, always_advance: bool = False) -> bool:
        """Do the next thing that is due by `until`. If there is none, go to that time and return False."""
        if self.domain.needs_advance:
            self.advance()
        agenda, timer = self._agenda, self.timers.next_at()
        if agenda and agenda[0][0] <= timer and agenda[0][0] <= until:
            self.now, _, action, arguments = heapq.heappop(agenda)
            action(*arguments)
            if always_advance:  # an operation may be waiting for this very event
                self.advance()
        elif timer <= until and timer != math.inf:
            self.now = max(self.now, timer)
            self.advance()
        else:
            self.now = until if until != math.inf else self.now
            return False
        return True

    def begin(self, operation: Operation) -> list[Any]:
        """Begin an operation, and return the list that will hold its result."""
        results: list[Any] = []
        self.domain.begin(operation, results.append)
        self.advance()
        return results

    def finish(self, operation: Operation, within: float = 1e6) -> Any:
        """Run an operation to its end, and return its result or its Refused."""
        results, until = self.begin(operation), self.now + within
        while not results:
            if not self.step(until, always_advance=True):
                raise Error(f"an operation did not end within {within:g} simulated seconds")
        return results[0]

    def after(self, delay: float, action: Callable[..., None], *arguments: Any) -> None:
        heapq.heappush(self._agenda, (self.now + delay, next(self._order), action, arguments))

    def report_ready(self, process: SimulatedProcess) -> None:
        if process.alive:
            self.domain.ready(process.server, self._capabilities(process.server), self.now)

    def end_process(self, process: SimulatedProcess, cause: str, aborted: bool = False) -> None:
        if process.alive:
            process.alive = False
            self.after(self.exit_delay, self._report_exit, process, cause, aborted)

    def _report_exit(self, process: SimulatedProcess, cause: str, aborted: bool) -> None:
        del self.processes[process.server]
        ending = Exit(cause, last_attempt=process.last_attempt, clean=process.stopping, aborted=aborted)
        self.domain.exited(process.server, ending, self.now)

    def _reply(self, server: ServerView, attempt: int) -> None:
        if request := self.domain.finish(server, attempt, self.now):
            self.on_answer(request)

    # The `Shell` interface.

    def run(self, server: ServerView, request: RequestView) -> bool:
        self.after(request.payload, self._reply, server, request.attempt)
        return True

    def run_batch(self, server: ServerView, requests: Sequence[RequestView]) -> bool:
        """A micro-batch takes the time of its first request, whatever its size."""
        for request in requests:
            self.after(requests[0].payload, self._reply, server, request.attempt)
        return True

    def interrupt(self, server: ServerView, request: RequestView, how: str) -> None:
        """Answer at once. The core ignores the answer that comes when the request's time is up."""
        self.after(0, self._reply, server, request.attempt)

    def fail(self, request: RequestView, failure: Failure) -> None:
        self.on_failure(request, failure)

    def start(self, server: ServerView) -> None:
        process = self.processes[server] = SimulatedProcess(server)
        self.after(self._start_time(server), self.report_ready, process)

    def stop(self, server: ServerView, *, ready: bool) -> None:
        self.processes[server].stopping = True
        self.end_process(self.processes[server], "exited with status 0")

    def kill(self, server: ServerView) -> None:
        self.end_process(self.processes[server], "was killed by SIGKILL")

    def save(self, state: dict[str, Any]) -> bool:
        return True

    def memory_shortage(self) -> str | None:
        return None

    def _ignore(self, *arguments: Any, **fields: Any) -> None:
        pass

    allow_more = relay = restarted = run_hook = save_server = apply = log = _ignore
