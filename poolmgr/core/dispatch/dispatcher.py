"""Which server gets a request, and how each request ends.

- A request goes to the most recently used free server, or else waits. None waits while a server is free.
- An expired or cancelled request never starts, and each request ends exactly once.
- A paused server gets no requests.
"""

import math
from bisect import bisect_left
from collections.abc import Callable
from typing import Any

from poolmgr.core.dispatch.conversations import Conversations
from poolmgr.core.dispatch.data_routing import Unrouted
from poolmgr.core.dispatch.deadlock import deadlocked
from poolmgr.core.dispatch.draining import Drains
from poolmgr.core.dispatch.queue_routing import Routes
from poolmgr.core.lifecycle.manager import ServerManager
from poolmgr.core.model.entities import DEFAULT_ROUTE, Pause, Queue, Request, Route, RouteKey, Server
from poolmgr.core.scaling.spawn_and_decay import Scaler
from poolmgr.core.shell import Shell
from poolmgr.core.timers import Timers
from poolmgr.core.values import BY_BLOCKTIME, Failure, Phase, RouteValue
from poolmgr.errors import Code, Outcome
from poolmgr.histogram import BOUNDS

MAX_HOPS = 1000

_NEVER = math.inf
_SERVING = Phase.SERVING  # reading an enum's member is slow, and this one is read for every request
_CONVERSATION = RouteKey(conversational=True)


class Dispatcher:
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
        self._single_route = routes.single_route
        self._manager = manager
        self._scaler = scaler
        self._drains = drains
        self._active_drains = drains.active
        self._timers = timers
        self._shell = shell
        self._serial = first_id
        self._blocked: dict[Server, Request] = {}
        self.conversations = Conversations(timers, shell.relay)
        # This gets each request that leaves a queue, its arrival time, and its run time if it completed.
        self.on_request_end: Callable[[Request, float, float | None], None] | None = None

    def submit(
        self,
        service: str,
        payload: object,
        size: int,
        caller: object,
        now: float,
        deadline: float = BY_BLOCKTIME,
        priority: int | None = None,
        route_value: RouteValue | None = None,
        headers: dict[str, Any] | None = None,
        origin: Server | None = None,
        servers_turn: bool | None = None,
    ) -> Request | Failure:
        """Accept a request, or say why not.

        `origin` is the server of this domain that sent it. `servers_turn` is given only to open a
        conversation, and says whether the server sends first.
        """
        if self._manager.closing and origin is None:
            return Failure(Code.TPESYSTEM, Outcome.NOT_RUN, "the domain is shutting down")
        request = Request(service, payload, size, caller, deadline, priority, route_value, headers)
        if servers_turn is None:
            route = self._single_route.get(service)
        else:
            route, request.route_key = None, _CONVERSATION
        if route is None or not route.queue.dispatch.free:
            if route is None or route.queue.closed:
                if failure := self._route_by_data(request, Outcome.NOT_RUN):
                    return failure
                route = self._choose_queue(request, origin)
            if route is None or not route.queue.dispatch.has_room(size):
                return self._refusal(request, route, Outcome.NOT_RUN, now)
        if deadline <= now:
            if deadline != BY_BLOCKTIME:
                route.queue.stats.expired += 1
                return Failure(Code.TPETIME, Outcome.NOT_RUN, "its deadline had passed when it arrived")
            request.deadline = now + route.blocktime
        self._serial = request.id = self._serial + 1
        if origin is not None:
            self._drains.note_call(request, origin)
        if servers_turn is not None:
            self.conversations.begin(request, servers_turn=servers_turn)
        self._admit(request, route, now, False)
        return request

    def finish(self, server: Server, attempt: int, now: float) -> Request | None:
        """Take a server's answer. Return the request, unless its caller has been answered already."""
        request = self._complete(server, attempt, now)
        if self._active_drains and request is not None:
            self._drains.note_end(request)
        if request is None or request.ended:
            return None
        request.ended = True
        if request.route_key is not DEFAULT_ROUTE:
            self.conversations.end(request)
        return request

    def forward(
        self,
        server: Server,
        attempt: int,
        service: str,
        payload: object,
        size: int,
        now: float,
        route_value: RouteValue | None = None,
    ) -> None:
        request = self._complete(server, attempt, now)
        if request is None:
            return
        forwarder = request.service
        request.service, request.payload, request.size = service, payload, size
        request.hops += 1
        request.retries = 0
        request.route_key, request.route_value = DEFAULT_ROUTE, route_value
        unrouted = self._route_by_data(request, Outcome.FAILED)
        route = self._choose_queue(request)
        if unrouted:
            self.drop(request, unrouted)
        elif request.hops > MAX_HOPS:
            self.drop(
                request, Failure(Code.TPELIMIT, Outcome.FAILED, f"forwarded more than {MAX_HOPS} times")
            )
        elif route is None or not route.queue.dispatch.has_room(size):
            self.drop(request, self._refusal(request, route, Outcome.FAILED, now))
        else:
            self._drains.note_use(forwarder, service)
            self.requeue(request, route, now, front=False)

    def cancel(self, request: Request, now: float) -> None:
        self.withdraw(request, Code.TPEBADDESC, "it was cancelled", now)

    def withdraw(self, request: Request, code: Code, message: str, now: float) -> None:
        """End a request early. If it is running, it runs on, and its reply is discarded."""
        if request.server is not None:
            self._fail(request, Failure(code, Outcome.UNKNOWN, message))
        elif not request.ended:
            self._dequeue(request, now)
            self.drop(request, Failure(code, Outcome.NOT_RUN, message))

    def block(self, server: Server, request: Request, now: float) -> None:
        """Note that a server can do nothing until a request that it has made ends."""
        if server.busy and not request.ended:
            request.blocks_a_server = True
            self._blocked[server] = request
            self._break_deadlock(request, now)

    def break_deadlocks(self, now: float) -> None:
        for request in list(self._blocked.values()):
            self._break_deadlock(request, now)

    def dispatch_waiting(self, server: Server, now: float) -> None:
        """Fill a server's free slots with waiting requests. If a slot is left, list the server as free."""
        queue, state = server.queue, server.dispatch
        if queue.dispatch.balancers:
            queue.invalidate_cost()
        if state.paused:
            return
        waiting = queue.dispatch.waiting
        if waiting.depth:
            # The last servers to leave a queue finish its backlog first.
            while (
                waiting.depth
                and len(state.running) < state.slots
                and (server.phase is _SERVING or (server.phase is Phase.DRAINING and queue.closed))
            ):
                request = waiting.take()
                self._timers.clear(request)
                if request.deadline <= now:
                    self._expire(request, now)
                elif not self._dispatch(request, server, now):
                    self._enqueue(request, True)
            if queue.lifecycle.policy:
                self._scaler.watch(queue, now)
        if server.phase is not _SERVING:
            self._manager.stop_if_drained(server, now)
        elif len(state.running) < state.slots:
            queue.dispatch.free[server] = None
            state.idle_since = now
            if queue.lifecycle.decay_pending:
                self._scaler.wake(queue, now)

    def pause(self, server: Server, pause: Pause) -> None:
        server.queue.dispatch.free.pop(server, None)
        server.dispatch.paused = pause
        self._schedule_timeout_check(server)

    def end_pause(self, server: Server) -> None:
        if server.dispatch.paused:
            self._drains.note_end(server.dispatch.paused)
        server.dispatch.paused = None
        self._blocked.pop(server, None)

    def take_back(self, server: Server) -> list[Request]:
        """Take away and return the requests of a server whose process has ended."""
        requests = list(server.dispatch.running.values())
        server.dispatch.running.clear()
        self.end_pause(server)
        self._schedule_timeout_check(server)
        for request in requests:
            request.server = None
            server.queue.dispatch.running_load -= request.load
        return requests

    def reroute_waiting(self, queue: Queue, now: float, *, keep_sends: bool) -> None:
        """Move or fail the requests of a queue that no server will read. A `send` can wait for a restart."""
        for request in list(queue.dispatch.waiting):
            route = self._choose_queue(request)
            if route is not None:
                self._dequeue(request, now)
                self.requeue(request, route, now, front=False)
            elif request.caller is not None or not keep_sends:
                self.withdraw(request, Code.TPENOENT, f"queue {queue.name} closed: {queue.closed}", now)

    def requeue(self, request: Request, route: Route, now: float, *, front: bool) -> None:
        if request.ended:
            self._forget(request)
        elif request.deadline <= now:
            self._expire(request, now)
        else:
            self._admit(request, route, now, front)

    def drop(self, request: Request, failure: Failure) -> None:
        """Fail a request that is neither waiting nor running."""
        if self.on_request_end and failure.outcome is not Outcome.FAILED:
            self.on_request_end(request, request.queued_at, None)
        self._forget(request)
        self._fail(request, failure)

    def _choose_queue(self, request: Request, origin: Server | None = None) -> Route | None:
        """A queue that a drain has closed is the last resort, for the requests that the drain covers."""
        service, size, key = request.service, request.size, request.route_key
        route = self._routes.choose(service, size, key)
        if route is None and self._active_drains:
            route = self._routes.choose(service, size, key._replace(reserved=True))
            if route is not None and not self._drains.admits(request, origin, route.queue):
                return None
        return route

    def _route_by_data(self, request: Request, outcome: Outcome) -> Failure | None:
        """If the service has a ROUTING, restrict the request to the group that its value belongs to."""
        if ranges := self._routes.criteria.get(request.service):
            value = request.route_value
            try:
                request.route_key = request.route_key._replace(group=ranges.group_of(request.service, value))
            except Unrouted as error:
                self._shell.log("warning", "no_service", str(error), **request.trace)
                return Failure(Code.TPEINVAL if value is None else Code.TPENOENT, outcome, str(error))
        return None

    def _admit(self, request: Request, route: Route, now: float, front: bool) -> None:
        request.route = route
        request.load = route.load
        request.priority = request.requested_priority or route.priority
        request.queued_at = now
        free = route.queue.dispatch.free
        while free:
            server = free.popitem()[0]
            if self._dispatch(request, server, now):
                state = server.dispatch
                if state.slots > 1 and len(state.running) < state.slots:
                    free[server] = None
                return
        self._enqueue(request, front)
        if route.queue.lifecycle.policy:
            self._scaler.watch(route.queue, now)
        if request.blocks_a_server:
            self._break_deadlock(request, now)

    def _enqueue(self, request: Request, front: bool) -> None:
        request.route.queue.dispatch.waiting.add(request, front)
        if request.deadline != _NEVER:
            self._timers.set(request, request.deadline, self._waited_too_long)

    def _dequeue(self, request: Request, now: float) -> None:
        queue = request.route.queue
        queue.dispatch.waiting.remove(request)
        queue.invalidate_cost()
        self._timers.clear(request)
        self._scaler.watch(queue, now)

    def _dispatch(self, request: Request, server: Server, now: float) -> bool:
        route, state = request.route, server.dispatch
        attempt = self._serial = request.attempt = self._serial + 1
        request.kill_at = now + route.timeout
        request.routine = route.routine
        if not self._shell.run(server, request):
            self._manager.kill(server, "cannot be reached", now)
            return False
        request.server = server
        request.started_at = now
        request.waited += now - request.queued_at
        state.running[attempt] = request
        route.queue.dispatch.running_load += route.load
        if request.deadline < state.check_at or request.kill_at < state.check_at:
            self._schedule_timeout_check(server)
        return True

    def _complete(self, server: Server, attempt: int, now: float) -> Request | None:
        request = server.dispatch.running.pop(attempt, None)
        if request is None:
            return None
        request.server = None
        queue, totals, own = server.queue.dispatch, server.queue.stats, server.stats
        queue.running_load -= request.load
        if self._blocked:
            self._blocked.pop(server, None)
        ran, waited = now - request.started_at, request.started_at - request.queued_at
        totals.done += 1
        totals.runs.total += ran
        totals.waits.total += waited
        totals.runs.counts[bisect_left(BOUNDS, ran)] += 1
        totals.waits.counts[bisect_left(BOUNDS, waited)] += 1
        own.done += 1
        own.load_done += request.load
        own.done_by_service[request.service] += 1
        if self.on_request_end:
            self.on_request_end(request, request.queued_at, ran)
        if own.done == server.pool.entry.recycle:
            self._manager.note_change(server)
        if server.dispatch.slots > 1:
            queue.free.pop(server, None)
        self.dispatch_waiting(server, now)
        request.depth_at_end = queue.waiting.depth
        return request

    def _waited_too_long(self, request: Request, now: float) -> None:
        self._dequeue(request, now)
        self._expire(request, now)

    def _schedule_timeout_check(self, server: Server) -> None:
        """Each server has one timer. It is not cancelled when a request ends, so most requests set none."""
        state = server.dispatch
        limits = (r.kill_at if r.ended else min(r.kill_at, r.deadline) for r in state.running.values())
        state.check_at = min(min(limits, default=_NEVER), state.paused.kill_at if state.paused else _NEVER)
        if state.check_at == _NEVER:
            self._timers.clear((server,))
        else:
            self._timers.set((server,), state.check_at, self._check_timeouts)

    def _check_timeouts(self, owner: tuple[Server], now: float) -> None:
        (server,) = owner
        for request in list(server.dispatch.running.values()):
            if request.deadline <= now and request.deadline < request.kill_at:
                message = f"its deadline passed while server {server} was running it"
                self._fail(request, Failure(Code.TPETIME, Outcome.UNKNOWN, message))
            if request.kill_at <= now:
                request.kill_at = _NEVER
                reason = f"ran {request.service} for longer than SVCTIMEOUT={request.route.timeout:g} s"
                message = f"server {server} {reason}, and was killed"
                self._fail(request, Failure(Code.TPESVCERR, Outcome.UNKNOWN, message))
                self._manager.kill(server, reason, now)
        if (pause := server.dispatch.paused) and pause.kill_at <= now:
            pause.kill_at = _NEVER
            self._manager.kill(server, f"ran {pause.service} for longer than SVCTIMEOUT", now)
        self._schedule_timeout_check(server)

    def _expire(self, request: Request, now: float) -> None:
        queue = request.route.queue
        queue.stats.expired += 1
        message = f"its deadline passed after {now - request.queued_at:.2f} s in queue {queue.name}"
        self._shell.log(
            "warning", "expired", f"{request.service}: {message}", queue=queue.name, **request.trace
        )
        self.drop(request, Failure(Code.TPETIME, Outcome.NOT_RUN, message))

    def _break_deadlock(self, request: Request, now: float) -> None:
        """If a request is part of a deadlock, spawn a server. If none is allowed, fail the request."""
        queues = [] if request.server else deadlocked(request, self._blocked)
        if not queues:
            return
        names = " and ".join(queue.name for queue in queues)
        reason = f"every server of {names} is waiting for a call to {names}"
        if any(queue.lifecycle.policy and self._scaler.spawn(queue, reason, now) for queue in queues):
            return
        message = f"deadlock: {reason}; raise MAX with -p, or move {request.service} to another queue"
        self._shell.log("error", "deadlock", message, queue=request.queue_name, **request.trace)
        self.withdraw(request, Code.TPEBLOCK, message, now)

    def _refusal(self, request: Request, route: Route | None, outcome: Outcome, now: float) -> Failure:
        if route is None:
            message = self._routes.why_no_route(request.service, request.route_key)
            self._shell.log("warning", "no_service", message, **request.trace)
            return Failure(Code.TPENOENT, outcome, message)
        queue, limits = route.queue, route.queue.dispatch
        queue.stats.refused += 1
        self._scaler.watch(queue, now)
        if self.on_request_end:
            self.on_request_end(request, now, None)
        full = queue.depth >= limits.max_depth
        limit = f"MAXQUEUE={limits.max_depth}" if full else f"MAXQUEUEBYTES={limits.max_bytes}"
        message = f"queue {queue.name} is full ({limit})"
        self._shell.log(
            "warning", "refused", f"{request.service}: {message}", queue=queue.name, **request.trace
        )
        return Failure(Code.TPELIMIT, outcome, message)

    def _forget(self, request: Request) -> None:
        self._timers.clear(request)
        self._drains.note_end(request)

    def _fail(self, request: Request, failure: Failure) -> None:
        if request.ended:
            return
        request.ended = True
        if failure.outcome is Outcome.NOT_RUN:
            failure = failure._replace(outcome=request.outcome_if_not_started)
        self.conversations.end(request)
        self._shell.fail(request, failure)
