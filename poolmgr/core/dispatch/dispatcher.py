"""Which server gets a request, and how each request ends.

- A request goes to the free server with the fewest slots in use, and among those to the most recently used.
  A spare server, which is draining in order to decay, comes last.
- None waits while a server is free, except for its micro-batch to fill.
- An expired or cancelled request never starts, and each request ends exactly once.
"""

import math
from bisect import bisect_left
from collections.abc import Callable
from typing import Any

from poolmgr.core.dispatch import batching
from poolmgr.core.dispatch.conversations import Conversations
from poolmgr.core.dispatch.data_routing import Unrouted
from poolmgr.core.dispatch.deadlock import DeadlockBreaker
from poolmgr.core.dispatch.draining import Drains
from poolmgr.core.dispatch.queue_routing import Routes
from poolmgr.core.dispatch.timeouts import CANCEL_WAIT, Timeouts
from poolmgr.core.lifecycle.manager import ServerManager
from poolmgr.core.model.entities import (
    ADOPTED,
    DEFAULT_ROUTE,
    Batch,
    Pause,
    Queue,
    Request,
    Route,
    RouteKey,
    Server,
    Stream,
)
from poolmgr.core.scaling.spawn_and_decay import Scaler
from poolmgr.core.shell import Shell
from poolmgr.core.timers import Timers
from poolmgr.core.values import BY_BLOCKTIME, Capabilities, Failure, Phase, RouteValue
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
        self.deadlocks = DeadlockBreaker(scaler, shell, self.withdraw)
        self._blocked = self.deadlocks.blocked
        self.conversations = Conversations(timers, shell.relay)
        self.timeouts = Timeouts(manager, timers, shell, self._fail)
        self.has_batches = False  # some server has offered a batched service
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
        if headers and "stream" in headers:
            request.stream = Stream(request.deadline - now)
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

    def note_caller_gone(self, request: Request, now: float) -> None:
        """End a stream or a conversation whose caller has gone. Only a generator is stopped for that."""
        failure = Failure(Code.TPEBADDESC, Outcome.UNKNOWN, "its caller has gone")
        self.timeouts.abandon(request, failure, now, cancel=False)
        self.cancel(request, now)

    def withdraw(self, request: Request, code: Code, message: str, now: float) -> None:
        """End a request early, whether it waits or runs."""
        if request.server is not None:
            self.timeouts.abandon(request, Failure(code, Outcome.UNKNOWN, message), now)
        elif not request.ended:
            self._dequeue(request, now)
            self.drop(request, Failure(code, Outcome.NOT_RUN, message))

    def configure(self, server: Server, capabilities: Capabilities, now: float) -> None:
        """Take a ready server's slots and batch sizes, and the requests that it already runs."""
        queue, state = server.queue, server.dispatch
        queue.dispatch.free.pop(server, None)
        if not state.running:
            state.slots = capabilities.slots
        server.lifecycle.batches = queue.dispatch.batches = capabilities.batches
        for service in capabilities.batches:
            queue.dispatch.waiting.index(service)
            self.has_batches = True
        if not state.paused or state.paused.service != ADOPTED:
            return
        for attempt, service, limit in capabilities.running:
            request = Request(service, None, 0, None, _NEVER, ended=True)
            request.route = Route(queue, 0, 0, _NEVER, _NEVER, 0, None)
            request.load = request.priority = 0
            request.attempt, request.queued_at = attempt, now
            request.kill_at = _NEVER if limit is None else max(limit, now + CANCEL_WAIT)
            state.used += 1
            self._note_start(request, server, now)
            self._drains.cover_like(state.paused, request)

    def dispatch_waiting(self, server: Server, now: float) -> None:
        """Fill a server's free slots with waiting requests. If a slot is left, list the server as free."""
        queue, state = server.queue, server.dispatch
        if queue.dispatch.balancers:
            queue.invalidate_cost()
        if state.paused and state.slots == 1:
            return
        waiting = queue.dispatch.waiting
        had_waiting = waiting.depth
        # The last servers to leave a queue finish its backlog first.
        while (
            waiting.depth
            and state.used < state.slots
            and (server.phase is _SERVING or (server.phase is Phase.DRAINING and queue.closed))
        ):
            if waiting.by_service:
                if not self._dispatch_next_batch(server, now):
                    break
                continue
            request = waiting.take()
            self._timers.clear(request)
            if request.deadline <= now:
                self._expire(request, now)
            elif not self._dispatch(request, server, now):
                self._enqueue(request, True)
        if had_waiting and queue.lifecycle.policy:
            if waiting.depth and state.used < state.slots and server.phase is _SERVING:
                queue.dispatch.free[server] = None  # the policy must see that only a batch is filling
            self._scaler.watch(queue, now)
        if server.phase is not _SERVING:
            self._manager.stop_if_drained(server, now)
        elif state.used < state.slots:
            queue.dispatch.free[server] = None
            state.idle_since = now
            if queue.lifecycle.decay_pending and not state.used:
                self._scaler.wake(queue, now)

    def pause(self, server: Server, pause: Pause) -> None:
        if server.dispatch.slots == 1:
            server.queue.dispatch.free.pop(server, None)
        server.dispatch.paused = pause
        self.timeouts.check_by(server, pause.kill_at)

    def end_pause(self, server: Server) -> None:
        if server.dispatch.paused:
            self._drains.note_end(server.dispatch.paused)
        server.dispatch.paused = None
        self._blocked.pop(server, None)

    def take_back(self, server: Server) -> list[Request]:
        """Take away and return the requests of a server whose process has ended."""
        state = server.dispatch
        requests = list(state.running.values())
        state.running.clear()
        state.by_root.clear()
        state.used = 0
        self.end_pause(server)
        self.timeouts.forget(server)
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
            request.batch = None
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
        free, batched = route.queue.dispatch.free, route.queue.dispatch.waiting.by_service
        while free and not (batched and request.service in batched):
            server = free.popitem()[0]
            if free and server.dispatch.used:
                free[server] = None
                server = _take_least_used(free)
            if self._dispatch(request, server, now):
                if server.dispatch.used < server.dispatch.slots:
                    free[server] = None
                return
        self._enqueue(request, front)
        if free:
            self.dispatch_waiting(_take_least_used(free), now)
        if route.queue.lifecycle.policy:
            self._scaler.watch(route.queue, now)
        if request.blocks_a_server:
            self.deadlocks.check(request, now)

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
        route = request.route
        self._serial = request.attempt = self._serial + 1
        request.kill_at = now + route.timeout
        request.routine = route.routine
        if not self._shell.run(server, request):
            self._manager.kill(server, "cannot be reached", now)
            return False
        server.dispatch.used += 1
        self._note_start(request, server, now)
        return True

    def _dispatch_next_batch(self, server: Server, now: float) -> bool:
        """Fill one slot from a queue that has batched services. Return False if nothing may start yet."""
        queue, members = server.queue, []
        taken = batching.take_next(server, now)
        if not taken:
            due = min(batching.still_filling(server, now).values())
            if due < queue.dispatch.batch_due:
                queue.dispatch.batch_due = due
                self._timers.set((queue, "batch"), due, self._on_batch_due)
            return False
        for request in taken:
            self._timers.clear(request)
            if request.deadline <= now:
                self._expire(request, now)
            else:
                members.append(request)
        send = self._dispatch_batch if taken[0].service in server.lifecycle.batches else self._dispatch_one
        if members and not send(members, server, now):
            for request in reversed(members):
                self._enqueue(request, True)
        return True

    def _dispatch_one(self, requests: list[Request], server: Server, now: float) -> bool:
        return self._dispatch(requests[0], server, now)

    def _dispatch_batch(self, requests: list[Request], server: Server, now: float) -> bool:
        for request in requests:
            self._serial = request.attempt = self._serial + 1
            request.kill_at, request.routine = now + request.route.timeout, request.route.routine
        if not self._shell.run_batch(server, requests):
            self._manager.kill(server, "cannot be reached", now)
            return False
        server.dispatch.used += 1
        batch = Batch(len(requests), len(requests))
        for request in requests:
            request.batch = batch
            self._note_start(request, server, now)
        return True

    def _on_batch_due(self, owner: tuple[Queue, str], now: float) -> None:
        dispatch = owner[0].dispatch
        dispatch.batch_due = _NEVER
        untried = dict(dispatch.free)
        while untried and dispatch.waiting.depth:
            dispatch.free.pop(server := _take_least_used(untried), None)
            self.dispatch_waiting(server, now)

    def _note_start(self, request: Request, server: Server, now: float) -> None:
        state = server.dispatch
        request.server = server
        request.started_at = now
        request.waited += now - request.queued_at
        state.running[request.attempt] = request
        server.queue.dispatch.running_load += request.load
        if state.slots > 1:
            state.by_root.setdefault(request.root, []).append(request)
            state.peak = max(state.peak, state.used)
        if request.deadline < state.check_at or request.kill_at < state.check_at:
            self.timeouts.check_by(server, min(request.deadline, request.kill_at))

    def _complete(self, server: Server, attempt: int, now: float) -> Request | None:
        state = server.dispatch
        request = state.running.pop(attempt, None)
        if request is None:
            return None
        request.server = None
        if request.batch is None:
            state.used -= 1
        else:
            request.batch.unanswered -= 1
            state.used -= (last := not request.batch.unanswered)
            fullness = request.batch.size / server.lifecycle.batches.get(request.service, (1, 0))[0]
            server.queue.stats.batches.count(request.service, now - request.started_at, fullness, last=last)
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
        if state.slots > 1:
            queue.free.pop(server, None)
            siblings = state.by_root[request.root]
            siblings.remove(request)
            if not siblings:
                del state.by_root[request.root]
        self.dispatch_waiting(server, now)
        request.depth_at_end = queue.waiting.depth
        return request

    def _waited_too_long(self, request: Request, now: float) -> None:
        self._dequeue(request, now)
        self._expire(request, now)

    def _expire(self, request: Request, now: float) -> None:
        queue = request.route.queue
        queue.stats.expired += 1
        message = f"its deadline passed after {now - request.queued_at:.2f} s in queue {queue.name}"
        self._shell.log(
            "warning", "expired", f"{request.service}: {message}", queue=queue.name, **request.trace
        )
        self.drop(request, Failure(Code.TPETIME, Outcome.NOT_RUN, message))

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


def _slots_used(server: Server) -> float:
    return math.inf if server.dispatch.spare else server.dispatch.used


def _take_least_used(free: dict[Server, None]) -> Server:
    server = min(reversed(free), key=_slots_used)
    del free[server]
    return server
