"""When a request times out, whether it waits or runs, and when its server is told to cancel it.

- At its deadline, a request fails. At SVCTIMEOUT, it fails and its server is killed.
- A server that can cancel a request is told to, in both cases. It is killed only if it does not answer.
- A stream's two limits apply to each item, and run only while its reader has nothing left to take.
"""

import math
from collections.abc import Callable

from poolmgr.core.dispatch.replies import SHUTDOWN_PATIENCE
from poolmgr.core.lifecycle.manager import ServerManager
from poolmgr.core.model.entities import Queue, Request, Server
from poolmgr.core.shell import Shell
from poolmgr.core.timers import Timers
from poolmgr.core.values import Failure
from poolmgr.errors import Code, Outcome

CANCEL_WAIT = 3.0  # seconds after SVCTIMEOUT in which a server must answer a cancelled request

_NEVER = math.inf
_SWEEP_LEAD = 1.0  # seconds before a deadline at which a sweep comes, and the least between sweeps
_CHECK_GAP = 0.0005  # seconds between two checks of a server, for each hundred requests that it runs


class Timeouts:
    def __init__(
        self, manager: ServerManager, timers: Timers, shell: Shell, fail: Callable[[Request, Failure], None]
    ) -> None:
        self._manager = manager
        self._timers = timers
        self._shell = shell
        self._fail = fail
        # This gets an attempt of an earlier supervisor that has overrun. Only `Recovery` knows its caller.
        self.on_inherited_overrun: Callable[[int, Failure, float], None] = lambda attempt, failure, now: None

    def check_by(self, server: Server, when: float) -> None:
        """Each server has one timer. It is not cancelled when a request ends, so most requests set none."""
        if when < server.dispatch.check_at:
            server.dispatch.check_at = when
            self._timers.set((server,), when, self._check)

    def forget(self, server: Server) -> None:
        server.dispatch.check_at = _NEVER
        self._timers.clear((server,))

    def abandon(self, request: Request, failure: Failure, now: float, *, cancel: bool = True) -> None:
        """Fail a running request, and have its server cancel it, or at least close its generator.

        If the server can do neither, the request runs on, and its reply is discarded.
        """
        server = request.server
        if request.ended or server is None:
            return
        self._fail(request, failure)
        if request.stream is not None and request.stream.unread:
            self._restart_limits(request, server, now)
        if cancel and "cancel" in server.lifecycle.hooks:
            self._shell.interrupt(server, request, "cancel")
        elif request.stream is not None and "close" in server.lifecycle.hooks:
            self._shell.interrupt(server, request, "close")

    def end_stalled_streams(self, server: Server, now: float) -> None:
        """Close the streams whose readers keep a server from stopping. Call this once a second meanwhile."""
        for request in list(server.dispatch.running.values()):
            if (stream := request.stream) and stream.unread and not request.ended:
                stream.stalled_for += 1
                if stream.stalled_for > SHUTDOWN_PATIENCE:
                    text = f"is stopping, and the reader of {request.service} has taken nothing"
                    text += f" for {SHUTDOWN_PATIENCE:g} s"
                    self._manager.log("warning", "client_abandoned", server, text, **request.trace)
                    self.abandon(request, Failure(Code.TPESYSTEM, Outcome.UNKNOWN, f"{server} {text}"), now)

    def note_items(self, server: Server, attempt: int, count: int) -> Request | None:
        """Count the items that a server has sent. Return their stream's request, unless it has ended."""
        request = server.dispatch.running.get(attempt)
        if request is None or request.ended or request.stream is None:
            return None
        request.stream.unread += count
        request.stream.has_yielded = True
        request.deadline = request.kill_at = _NEVER
        return request

    def note_taken(self, request: Request, count: int, now: float) -> None:
        """Count the items that a stream's reader has taken, and let the server send as many more."""
        stream, server = request.stream, request.server
        if stream is None or server is None or request.ended or not stream.unread:
            return
        count = min(count, stream.unread)
        stream.unread -= count
        stream.stalled_for = 0
        if not stream.unread:
            request.deadline = now + stream.timeout
            self._restart_limits(request, server, now)
        self._shell.allow_more(server, request, count)

    def _restart_limits(self, request: Request, server: Server, now: float) -> None:
        request.kill_at = now + request.route.timeout
        self.check_by(server, _next_limit(request))

    def _check(self, owner: tuple[Server], now: float) -> None:
        (server,) = owner
        state = server.dispatch
        state.check_at = _NEVER
        for request in [it for it in state.running.values() if it.deadline <= now or it.kill_at <= now]:
            if request.deadline <= now and request.deadline < request.kill_at:
                message = f"its deadline passed while server {server} was running it"
                self.abandon(request, Failure(Code.TPETIME, Outcome.UNKNOWN, message), now)
            if request.kill_at <= now:
                self._on_overrun(request, server, now)
        if (pause := state.paused) and pause.kill_at <= now:
            pause.kill_at = _NEVER
            self._manager.kill(server, f"ran {pause.service} for longer than SVCTIMEOUT", now)
        due = min(map(_next_limit, state.running.values()), default=_NEVER)
        due = min(due, pause.kill_at if pause else _NEVER)
        self.check_by(server, max(due, now + len(state.running) // 100 * _CHECK_GAP))

    def _on_overrun(self, request: Request, server: Server, now: float) -> None:
        limit = f"={request.route.timeout:g} s" if request.id else ""  # an inherited request has only a time
        reason = f"ran {request.service} for longer than SVCTIMEOUT{limit}"
        if "cancel" in server.lifecycle.hooks and not request.overran:
            request.overran, request.kill_at = True, now + CANCEL_WAIT
            self._manager.log("error", "svctimeout", server, f"{reason}; cancelling it", now, **request.trace)
            message = f"server {server} {reason}, and the request was cancelled"
            self._fail_overrun(request, message, now)
            self._shell.interrupt(server, request, "cancel")
            return
        request.kill_at = _NEVER
        if request.overran:
            reason += f", and did not cancel it within {CANCEL_WAIT:g} s"
        self._fail_overrun(request, f"server {server} {reason}, and was killed", now)
        self._manager.kill(server, reason, now)

    def _fail_overrun(self, request: Request, message: str, now: float) -> None:
        failure = Failure(Code.TPESVCERR, Outcome.UNKNOWN, message)
        if request.id:
            self._fail(request, failure)
        else:
            self.on_inherited_overrun(request.attempt, failure, now)


def _next_limit(request: Request) -> float:
    return request.kill_at if request.ended else min(request.kill_at, request.deadline)


class Expiry:
    """Ends the wait of requests at their deadlines.

    Most requests start long before that. So one gets a timer only when its deadline is near, and a sweep of
    its queue finds out when that is.
    """

    def __init__(self, timers: Timers, on_deadline: Callable[[Request, float], None]) -> None:
        self._timers = timers
        self._on_deadline = on_deadline

    def watch(self, requests: list[Request], now: float) -> None:
        """Watch requests that wait in the same queue, and have the same deadline."""
        deadline, queue = requests[0].deadline, requests[0].route.queue
        if deadline < now + 2 * _SWEEP_LEAD:
            for request in requests:
                self._timers.set(request, deadline, self._on_deadline)
        elif deadline - _SWEEP_LEAD < queue.dispatch.sweep_at:
            queue.dispatch.sweep_at = deadline - _SWEEP_LEAD
            self._timers.set((queue, "sweep"), queue.dispatch.sweep_at, self._sweep)

    def _sweep(self, owner: tuple[Queue, str], now: float) -> None:
        state, distant = owner[0].dispatch, None
        state.sweep_at = _NEVER
        for request in state.waiting:
            if request.deadline < now + 2 * _SWEEP_LEAD:
                self.watch([request], now)
            elif distant is None or request.deadline < distant.deadline:
                distant = request
        if distant is not None:
            self.watch([distant], now)
