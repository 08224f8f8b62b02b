"""The request path.

- A request goes to the most recently used free server, or else waits. None waits while a server is free.
- An expired or cancelled request never starts, and each request ends exactly once.
- A request starts again only if its server never began it, or died and the service set RETRIES.
"""

import math
from bisect import bisect_left
from collections.abc import Callable

from poolmgr.core.dispatch.criteria import Unrouted, Value
from poolmgr.core.dispatch.deadlock import deadlocked
from poolmgr.core.dispatch.draining import Drains
from poolmgr.core.dispatch.routing import Route, Routes
from poolmgr.core.lifecycle.manager import ServerManager
from poolmgr.core.model.queue import Queue
from poolmgr.core.model.request import BY_BLOCKTIME, DEFAULT_ROUTE, Failure, Request
from poolmgr.core.model.server import Exit, Phase, Server
from poolmgr.core.scaling.scaler import Scaler
from poolmgr.core.shell import Shell
from poolmgr.core.timers import Timers
from poolmgr.errors import Code, Outcome
from poolmgr.histogram import BOUNDS

MAX_HOPS = 1000
HELD = 0  # the attempt that stands for work which is no request of this supervisor's

_NEVER = math.inf
_SERVING = Phase.SERVING  # reading an enum's member is slow, and this one is read for every request


class Broker:
    def __init__(
        self,
        routes: Routes,
        manager: ServerManager,
        scaler: Scaler,
        drains: Drains,
        timers: Timers,
        shell: Shell,
        first_id: int,
    ) -> None:
        self._routes = routes
        self._sole = routes.sole
        self._manager = manager
        self._scaler = scaler
        self._drains = drains
        self._draining = drains.active
        self._timers = timers
        self._shell = shell
        self._serial = first_id
        self._blocked: dict[Server, Request] = {}
        # Hears of each request that leaves a queue: when it came, and how long it ran, if it ran to its end.
        self.tap: Callable[[Request, float, float | None], None] | None = None

    def submit(self, request: Request, origin: Server | None, now: float) -> Failure | None:
        """Accept a request, or say why not. `origin` is the server of this domain that sent it."""
        if self._manager.closing and origin is None:
            return Failure(Code.TPESYSTEM, Outcome.NOT_RUN, "the domain is shutting down")
        route = self._sole.get(request.service)
        if route is None or not route.queue.free or request.aim is not DEFAULT_ROUTE:
            if route is None or route.queue.closed or request.aim is not DEFAULT_ROUTE:
                if failure := self._aim(request, Outcome.NOT_RUN):
                    return failure
                route = self._choose(request, origin)
            if route is None or not route.queue.has_room(request.size):
                return self._refusal(request, route, Outcome.NOT_RUN, now)
        if request.deadline <= now:
            if request.deadline != BY_BLOCKTIME:
                route.queue.expired += 1
                return Failure(Code.TPETIME, Outcome.NOT_RUN, "its deadline had passed when it arrived")
            request.deadline = now + route.blocktime
        self._serial = request.id = self._serial + 1
        if origin is not None:
            self._drains.note_call(request, origin)
        self._admit(request, route, now, False)
        return None

    def finish(self, server: Server, attempt: int, now: float) -> Request | None:
        """A server has answered. Returns the request, unless its caller has had an answer already."""
        request = self._complete(server, attempt, now)
        if self._draining and request is not None:
            self._drains.note_end(request)
        if request is None or request.ended:
            return None
        request.ended = True
        return request

    def forward(
        self,
        server: Server,
        attempt: int,
        service: str,
        payload: object,
        size: int,
        now: float,
        value: Value | None = None,
    ) -> None:
        request = self._complete(server, attempt, now)
        if request is None:
            return
        forwarder = request.service
        request.service, request.payload, request.size = service, payload, size
        request.hops += 1
        request.retries = 0
        request.aim, request.value = DEFAULT_ROUTE, value
        unrouted = self._aim(request, Outcome.FAILED)
        route = self._choose(request)
        if unrouted:
            self._drop(request, unrouted)
        elif request.hops > MAX_HOPS:
            self._drop(
                request, Failure(Code.TPELIMIT, Outcome.FAILED, f"forwarded more than {MAX_HOPS} times")
            )
        elif route is None or not route.queue.has_room(size):
            self._drop(request, self._refusal(request, route, Outcome.FAILED, now))
        else:
            self._drains.note_use(forwarder, service)
            self._readmit(request, route, now, front=False)

    def cancel(self, request: Request, now: float) -> None:
        self.withdraw(request, Code.TPEBADDESC, "it was cancelled", now)

    def withdraw(self, request: Request, code: Code, message: str, now: float) -> None:
        """End a request early. A running one finishes, unheard."""
        if request.ended:
            return
        if request.server is not None:
            self._end(request, Failure(code, Outcome.UNKNOWN, message))
            return
        self._dequeue(request, now)
        self._drop(request, Failure(code, Outcome.NOT_RUN, message))

    def block(self, server: Server, request: Request, now: float) -> None:
        """A server's service can do nothing until this request ends."""
        if server.running and not request.ended:
            request.awaited = True
            self._blocked[server] = request
            self._unlock(request, now)

    def unlock_all(self, now: float) -> None:
        for request in list(self._blocked.values()):
            self._unlock(request, now)

    def feed(self, server: Server, now: float) -> None:
        """Give a server work for its free slots, or else list it as free."""
        queue = server.queue
        waiting = queue.waiting
        if queue.rivalries:
            queue.may_have_improved()
        if waiting.depth:
            # The last servers to leave a queue take its backlog with them.
            while (
                waiting.depth
                and len(server.running) < server.slots
                and (server.phase is _SERVING or (server.phase is Phase.DRAINING and queue.closed))
            ):
                request = waiting.take()
                self._timers.clear(request)
                if request.deadline <= now:
                    self._expire(request, now)
                elif not self._dispatch(request, server, now):
                    self._enqueue(request, True)
            if queue.policy:
                self._scaler.watch(queue, now)
        if server.phase is not _SERVING:
            self._manager.release(server, now)
        elif len(server.running) < server.slots:
            queue.free[server] = None
            server.idle_since = now
            if queue.decay_waits:
                self._scaler.wake(queue, now)

    def hold(self, server: Server, work: str, now: float, kill_at: float = math.inf) -> None:
        """Count a server as busy until it says again that it is ready."""
        if HELD in server.running:
            return
        server.queue.free.pop(server, None)
        request = Request(work, None, 0, None, math.inf)
        request.route, request.server, request.attempt, request.id = Route(server.queue), server, HELD, 0
        request.started_at, request.kill_at, request.ended = now, kill_at, True
        server.running[HELD] = request
        self._watch_running(server)

    def bury(self, server: Server, ending: Exit, now: float) -> None:
        """A server's process has ended: settle the server, then each request that it held."""
        held = list(server.running.values())
        server.running.clear()
        self._blocked.pop(server, None)
        self._watch_running(server)
        for request in held:
            request.server = None
            server.queue.running_load -= request.route.load
        # A request is often handed to a server that has just died. Attempts only ever go up.
        began = [r for r in held if ending.last_attempt is None or r.attempt <= ending.last_attempt]
        self._manager.exited(server, ending, now, busy=bool(began), repeat=any(r.retries for r in began))
        for request in reversed(held):
            if request in began and not request.ended:
                text = f"{ending.cause} while running {request.service}"
                if request.retries >= request.route.retries:
                    text += f", after {request.retries} retries" if request.retries else ""
                    self._drop(request, Failure(Code.TPESVCERR, Outcome.UNKNOWN, f"server {server} {text}"))
                    self._manager.log(
                        "error", "request_lost", server, text, now, history=False, request=request
                    )
                    continue
                request.retries += 1
                text += f"; retry {request.retries} of {request.route.retries}"
                self._manager.log("warning", "retry", server, text, now, request=request)
            self._readmit(request, request.route, now, front=True)

    def evacuate(self, queue: Queue, now: float, *, keep_sends: bool) -> None:
        """Move what waits in a queue that no server will read. A `send` can wait for a `restart`."""
        for request in list(queue.waiting):
            route = self._choose(request)
            if route is not None:
                self._dequeue(request, now)
                self._readmit(request, route, now, front=False)
            elif request.caller is not None or not keep_sends:
                self.withdraw(request, Code.TPENOENT, f"queue {queue.name} closed: {queue.closed}", now)

    def _choose(self, request: Request, origin: Server | None = None) -> Route | None:
        """A queue that a drain has closed is the last resort, and only for a request that the drain owes."""
        route = self._routes.choose(request.service, request.size, request.aim)
        if route is None and self._draining:
            route = self._routes.choose(request.service, request.size, request.aim._replace(reserved=True))
            if route is not None and not self._drains.admits(request, origin, route.queue):
                return None
        return route

    def _aim(self, request: Request, outcome: Outcome) -> Failure | None:
        if ranges := self._routes.criteria.get(request.service):
            try:
                request.aim = request.aim._replace(group=ranges.group_of(request.service, request.value))
            except Unrouted as error:
                self._shell.log("warning", "no_service", str(error), **request.trace)
                return Failure(Code.TPEINVAL if request.value is None else Code.TPENOENT, outcome, str(error))
        return None

    def _admit(self, request: Request, route: Route, now: float, front: bool) -> None:
        request.route = route
        request.priority = request.asked_priority or route.priority
        request.queued_at = now
        free = route.queue.free
        while free:
            server = free.popitem()[0]
            if self._dispatch(request, server, now):
                if server.slots > 1 and len(server.running) < server.slots:
                    free[server] = None
                return
        self._enqueue(request, front)
        if route.queue.policy:
            self._scaler.watch(route.queue, now)
        if request.awaited:
            self._unlock(request, now)

    def _enqueue(self, request: Request, front: bool) -> None:
        request.route.queue.waiting.add(request, front)
        if request.deadline != _NEVER:
            self._timers.set(request, request.deadline, self._waited_too_long)

    def _dequeue(self, request: Request, now: float) -> None:
        queue = request.route.queue
        queue.waiting.remove(request)
        queue.may_have_improved()
        self._timers.clear(request)
        self._scaler.watch(queue, now)

    def _readmit(self, request: Request, route: Route, now: float, *, front: bool) -> None:
        if request.ended:
            self._forget(request)
        elif request.deadline <= now:
            self._expire(request, now)
        else:
            self._admit(request, route, now, front)

    def _dispatch(self, request: Request, server: Server, now: float) -> bool:
        route = request.route
        attempt = self._serial = request.attempt = self._serial + 1
        request.kill_at = now + route.timeout
        if not self._shell.run(server, request):
            self._manager.kill(server, "cannot be reached", now)
            return False
        request.server = server
        request.started_at = now
        request.waited += now - request.queued_at
        server.running[attempt] = request
        route.queue.running_load += route.load
        if request.deadline < server.due or request.kill_at < server.due:
            self._watch_running(server)
        return True

    def _complete(self, server: Server, attempt: int, now: float) -> Request | None:
        request = server.running.pop(attempt, None)
        if request is None:
            return None
        request.server = None
        queue = server.queue
        queue.running_load -= request.route.load
        if self._blocked:
            self._blocked.pop(server, None)
        if attempt != HELD:
            queue.done += 1
            ran, waited = now - request.started_at, request.started_at - request.queued_at
            queue.runs.total += ran
            queue.waits.total += waited
            queue.runs.counts[bisect_left(BOUNDS, ran)] += 1
            queue.waits.counts[bisect_left(BOUNDS, waited)] += 1
            server.done += 1
            server.load_done += request.route.load
            server.tally[request.service] += 1
            if self.tap:
                self.tap(request, request.queued_at, ran)
            if server.done == server.pool.entry.recycle:
                self._manager.note_change(server)
        if server.slots > 1:
            queue.free.pop(server, None)
        self.feed(server, now)
        return request

    def _waited_too_long(self, request: Request, now: float) -> None:
        self._dequeue(request, now)
        self._expire(request, now)

    def _watch_running(self, server: Server) -> None:
        """One timer serves a server's requests. It is left to ring in vain, so most requests set none."""
        limits = (r.kill_at if r.ended else min(r.kill_at, r.deadline) for r in server.running.values())
        server.due = min(limits, default=_NEVER)
        if server.due == _NEVER:
            self._timers.clear((server,))
        else:
            self._timers.set((server,), server.due, self._check_running)

    def _check_running(self, owner: tuple[Server], now: float) -> None:
        (server,) = owner
        for request in list(server.running.values()):
            if request.deadline <= now and request.deadline < request.kill_at:
                message = f"its deadline passed while server {server} was running it"
                self._end(request, Failure(Code.TPETIME, Outcome.UNKNOWN, message))
            if request.kill_at <= now:
                request.kill_at = _NEVER
                limit = "" if request.attempt == HELD else f"={request.route.timeout:g} s"
                reason = f"ran {request.service} for longer than SVCTIMEOUT{limit}"
                message = f"server {server} {reason}, and was killed"
                self._end(request, Failure(Code.TPESVCERR, Outcome.UNKNOWN, message))
                self._manager.kill(server, reason, now)
        self._watch_running(server)

    def _expire(self, request: Request, now: float) -> None:
        queue = request.route.queue
        queue.expired += 1
        message = f"its deadline passed after {now - request.queued_at:.2f} s in queue {queue.name}"
        self._shell.log(
            "warning", "expired", f"{request.service}: {message}", queue=queue.name, **request.trace
        )
        self._drop(request, Failure(Code.TPETIME, Outcome.NOT_RUN, message))

    def _unlock(self, request: Request, now: float) -> None:
        """Break a deadlock that this request is part of: by a spawn if one is allowed, else by failing it."""
        queues = [] if request.server else deadlocked(request, self._blocked)
        if not queues:
            return
        names = " and ".join(queue.name for queue in queues)
        reason = f"every server of {names} is waiting for a call to {names}"
        for queue in queues:
            if queue.policy is not None and self._scaler.spawn(queue, reason, now):
                return
        message = f"deadlock: {reason}; raise MAX with -p, or move {request.service} to another queue"
        self._shell.log("error", "deadlock", message, queue=request.route.queue.name, **request.trace)
        self.withdraw(request, Code.TPEBLOCK, message, now)

    def _refusal(self, request: Request, route: Route | None, outcome: Outcome, now: float) -> Failure:
        service = request.service
        if route is not None:
            queue = route.queue
            queue.refused += 1
            self._scaler.watch(queue, now)
            if self.tap:
                self.tap(request, now, None)
            full = queue.waiting.depth >= queue.max_depth
            limit = f"MAXQUEUE={queue.max_depth}" if full else f"MAXQUEUEBYTES={queue.max_bytes}"
            message = f"queue {queue.name} is full ({limit})"
            self._shell.log("warning", "refused", f"{service}: {message}", queue=queue.name, **request.trace)
            return Failure(Code.TPELIMIT, outcome, message)
        message = self._routes.why_none(service, request.aim)
        self._shell.log("warning", "no_service", message, **request.trace)
        return Failure(Code.TPENOENT, outcome, message)

    def _drop(self, request: Request, failure: Failure) -> None:
        """End a request that is neither waiting nor running."""
        if self.tap and failure.outcome is not Outcome.FAILED:
            self.tap(request, request.queued_at, None)
        self._forget(request)
        self._end(request, failure)

    def _forget(self, request: Request) -> None:
        self._timers.clear(request)
        if self._draining:
            self._drains.note_end(request)

    def _end(self, request: Request, failure: Failure) -> None:
        if request.ended:
            return
        request.ended = True
        if failure.outcome is Outcome.NOT_RUN:
            failure = failure._replace(outcome=request.unstarted)
        self._shell.fail(request, failure)
