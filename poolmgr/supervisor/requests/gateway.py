"""Turns each message from a client or a server into a call on the core, and each ending into a reply."""

import math
from collections.abc import Callable
from time import monotonic
from typing import Any

from poolmgr.core.domain import Domain
from poolmgr.core.shell import RequestView, ServerView, Shell
from poolmgr.core.values import BY_BLOCKTIME, Capabilities, ConversationMessage, Failure
from poolmgr.errors import CallError, Code, Outcome
from poolmgr.supervisor.requests.clients import ClientRegistry
from poolmgr.supervisor.requests.orphans import OrphanFinder
from poolmgr.supervisor.requests.replies import BACKLOG, QUICK, ReplySender
from poolmgr.supervisor.requests.server_connections import ServerConnection, ServerConnections
from poolmgr.wire import headers
from poolmgr.wire.codec import (
    MAX_INLINE,
    MAX_NAME,
    MAX_PAYLOAD,
    NIL,
    VERSION,
    Header,
    Malformed,
    Payload,
    encode,
    too_large,
)
from poolmgr.wire.headers import PLAIN_REQUEST, make_result
from poolmgr.wire.transport import Peer, identity

# Whom to answer: the peer, its id for the request, and whether it takes a payload inside the header.
Caller = tuple[Peer, headers.CallId, bool]


class Gateway:
    def __init__(
        self,
        domain: Domain,
        shell: Shell,
        connections: ServerConnections,
        replies: ReplySender,
        orphans: OrphanFinder,
    ) -> None:
        self._domain = domain
        self._shell = shell
        self._connections = connections
        self._replies = replies
        self._orphans = orphans
        self._calls: dict[Caller, RequestView] = {}
        self._clients = ClientRegistry()
        self._servers: dict[Any, ServerConnection] = connections.by_identity
        self._client_ops: dict[str, Callable[[Peer, Header, Payload, float], None]] = {
            "call": self._submit,
            "send": self._submit,
            "stream": self._submit,
            "more": self._more,
            "connect": self._submit,
            "say": self._converse,
            "hear": self._converse,
            "join": self._join,
            "leave": self._leave,
            "ping": self._ping,
            "cancel": self._cancel,
            "wait": self._wait,
        }
        self._server_ops: dict[str, Callable[[ServerConnection, Header, Payload, float], None]] = {
            "ready": self._ready,
            "reply": self._reply,
            "items": self._items,
            "error": self._error,
            "forward": self._forward,
        }

    def handle(self, peer: Peer, header: Header, payload: Payload, now: float) -> None:
        if None in header.values():  # many languages send nil for a field that they leave out
            header = {key: value for key, value in header.items() if value is not None}
        op = header.get("op")
        try:
            if op is None and header.get("v") == VERSION:
                self._submit(peer, header, payload, now)
            elif op == "reply" and peer in self._servers:
                self._reply(self._servers[peer], header, payload, now)
            elif type(op) is str and op in self._server_ops and identity(peer) in self._servers:
                connection = self._servers[identity(peer)]
                connection.peer = peer
                self._server_ops[op](connection, header, payload, now)
            elif header.get("v") != VERSION:
                raise Malformed(f"'v' must be {VERSION}, the version of the protocol that this domain speaks")
            elif type(op) is str and op in self._client_ops:
                self._client_ops[op](peer, header, payload, now)
            else:
                raise Malformed(f"a client's 'op' must be one of {', '.join(self._client_ops)}")
        except Malformed as error:
            self.reject(peer, error, header)

    def reject(self, peer: Peer, error: Malformed, header: Header | None = None) -> None:
        connection = self._servers.get(identity(peer))
        if connection is not None:  # its request would otherwise never end
            self._domain.kill(connection.server, f"broke the protocol: {error}", monotonic())
            return
        self._shell.log("warning", "malformed", f"a client's message was refused: {error}")
        try:
            call_id = headers.call_id(header or {})
        except Malformed:
            call_id = None
        caller = peer, call_id, type((header or {}).get("data")) is bytes
        self._refuse(caller, Failure(Code.TPEPROTO, Outcome.NOT_RUN, str(error)))

    def fail(self, request: RequestView, failure: Failure) -> None:
        if request.caller is not None:
            self._calls.pop(request.caller, None)
            self._refuse(request.caller, failure, request.id)
        elif failure.outcome is not Outcome.NOT_RUN or failure.code is not Code.TPETIME:
            message = f"a send to {request.service} ended with {CallError(*failure)}"
            self._shell.log("warning", "send_failed", message, queue=request.queue_name, **request.trace)

    def relay(self, caller: Caller, answer: ConversationMessage | Failure) -> None:
        if isinstance(answer, Failure):
            self._refuse(caller, answer)
        else:
            self._answer(
                caller, headers.make_turn(caller[1], answer.turn, answer.over), answer.payload or NIL
            )

    def clients(self, now: float) -> list[dict[str, Any]]:
        return self._clients.present({peer for peer, *_ in self._calls}, now)

    def _submit(self, peer: Peer, header: Header, payload: Payload, now: float) -> None:
        call_id, service, size, domain = header.get("id"), header.get("service"), len(payload), self._domain
        if type(call_id) is not int:
            call_id = headers.call_id(header)
        if type(service) is not str or not 0 < len(service) <= MAX_NAME:
            service = headers.service(service)
        caller = peer, call_id, "data" in header
        options = origin = None
        if not PLAIN_REQUEST.issuperset(header):
            origin = self._origin(header) if "from" in header else None
            options = headers.read_options(header, now, origin is not None)
        result: RequestView | Failure
        if size > MAX_PAYLOAD:
            result = Failure(Code.TPELIMIT, Outcome.NOT_RUN, too_large("request", size))
        elif domain.clients_with_unread_replies and (refusal := domain.why_refuse(identity(peer))):
            result = refusal
        elif options is None:
            result = domain.submit(service, payload, size, caller, now)
        else:
            priority, route, deadline, passed_on = options
            waiter, turn = None if "send" in passed_on else caller, passed_on.get("turn")
            if deadline is None:  # BLOCKTIME limits only calls, not sends or conversations
                deadline = BY_BLOCKTIME if waiter and turn is None else math.inf
            result = domain.submit(
                service, payload, size, waiter, now, deadline, priority, route, passed_on, origin, turn
            )
        if isinstance(result, Failure):
            self._refuse(caller, result)
        elif result.caller is None:
            self._answer(caller, headers.make_ack(call_id))
        elif not result.ended:
            self._calls[caller] = result
            if options is None:
                return
            if result.conversational or "stream" in options.passed_on:
                self._orphans.watch(result, now)
            elif origin is not None and header.get("wait"):
                domain.block(origin, result, now)

    def _converse(self, peer: Peer, header: Header, payload: Payload, now: float) -> None:
        """A caller names its conversation by the id of its `connect`, and a server by the request's id."""
        caller = _caller(peer, header)
        if by_server := "request" in header:
            running = self._domain.running(origin).values() if (origin := self._origin(header)) else ()
            request = next((it for it in running if it.id == header["request"]), None)
        else:
            request = self._find_call(peer, {"id": header.get("connect")})
        message = ConversationMessage(payload, bool(header.get("give"))) if header["op"] == "say" else None
        if len(payload) > MAX_PAYLOAD:
            self._refuse(caller, Failure(Code.TPELIMIT, Outcome.NOT_RUN, too_large("message", len(payload))))
        else:
            number = request.id if request else None
            self._domain.converse(number, by_server, caller, message, headers.deadline(header, now), now)

    def _join(self, peer: Peer, header: Header, _: Payload, now: float) -> None:
        """The reply tells a client which field of its data each service is routed by."""
        caller = _caller(peer, header)
        if "pid" in header:
            self._clients.join(peer, header, now)
        facts = {"fields": self._domain.routing_fields(), "blocktime": self._domain.settings.blocktime}
        self._answer(caller, headers.make_ack(caller[1]), encode(facts))

    def _leave(self, peer: Peer, header: Header, payload: Payload, now: float) -> None:
        self._clients.leave(peer)
        self._ping(peer, header, payload, now)

    def _ping(self, peer: Peer, header: Header, _: Payload, __: float) -> None:
        caller = _caller(peer, header)
        self._answer(caller, headers.make_ack(caller[1]))

    def _cancel(self, peer: Peer, header: Header, _: Payload, now: float) -> None:
        if request := self._find_call(peer, header):
            self._domain.cancel(request, now)
        else:
            for inline in (True, False):
                self._domain.stop_conversing((peer, headers.call_id(header), inline))

    def _more(self, peer: Peer, header: Header, _: Payload, now: float) -> None:
        if request := self._find_call(peer, header):
            self._domain.note_taken(request, headers.count(header), now)

    def _wait(self, peer: Peer, header: Header, _: Payload, now: float) -> None:
        request, origin = self._find_call(peer, header), self._origin(header)
        if request is not None and origin is not None:
            self._domain.block(origin, request, now)

    def _find_call(self, peer: Peer, header: Header) -> RequestView | None:
        call_id = headers.call_id(header)
        return self._calls.get((peer, call_id, True)) or self._calls.get((peer, call_id, False))

    def _origin(self, header: Header) -> ServerView | None:
        """Return the server of this domain that sent a request, if one did."""
        marker = header.get("from")
        return self._connections.by_caller.get(marker) if type(marker) is str else None

    def _ready(self, connection: ServerConnection, header: Header, _: Payload, now: float) -> None:
        ready = headers.read_ready(header)
        connection.inline = ready.inline
        capabilities = Capabilities(
            ready.services, ready.slots, ready.hooks, ready.routines, ready.batches, ready.running
        )
        self._domain.ready(connection.server, capabilities, now, ready.traceback)

    def _reply(
        self,
        connection: ServerConnection,
        header: Header,
        payload: Payload,
        now: float,
        extra: Header | None = None,
    ) -> None:
        attempt = header.get("attempt")
        if type(attempt) is not int:
            attempt = headers.attempt(header)
        if len(header) > 2 and not extra:
            extra = headers.read_result_fields(header)
        request = self._domain.finish(connection.server, attempt, now)
        if request is None or request.caller is None:
            return
        peer, call_id, inline = caller = request.caller
        self._calls.pop(caller, None)
        if len(payload) > MAX_PAYLOAD:
            self._refuse(caller, Failure(Code.TPELIMIT, Outcome.FAILED, too_large("reply", len(payload))))
            return
        took, replies = now - request.started_at, self._replies
        reply = make_result(call_id, request.waited, took)
        if extra:
            reply |= extra
        if request.depth_at_end >= BACKLOG and took < QUICK and len(payload) <= MAX_INLINE:
            replies.add_to_batch(peer, reply, payload, inline, now)
            return
        replies.send(peer, reply, payload, inline, now)
        if replies.batches:
            replies.send_batches(now)

    def _items(self, connection: ServerConnection, header: Header, payload: Payload, now: float) -> None:
        count = headers.count(header)
        if request := self._domain.note_items(connection.server, headers.attempt(header), count):
            peer, call_id, inline = request.caller
            if len(payload) > MAX_PAYLOAD:
                raise Malformed(too_large("message of items", len(payload)))
            self._replies.send(peer, headers.make_items_result(call_id, count), payload, inline, now)

    def _error(self, connection: ServerConnection, header: Header, payload: Payload, now: float) -> None:
        server, error = connection.server, headers.read_error(header)
        request = self._domain.running(server).get(headers.attempt(header))
        if request is None:
            return
        if error.leaving:
            self._domain.expect_exit(server, f"asked to exit after {request.service}", now)
        if error.code is not Code.TPESVCFAIL or request.caller is None:
            self._domain.log_service_error(server, request, error.message, error.traceback)
        outcome = Outcome.FAILED if error.ran else request.outcome_if_not_started
        call_id = request.caller and request.caller[1]
        failure = headers.make_failure(call_id, error.code, outcome, error.message, request.id, error.rcode)
        self._reply(connection, header, payload, now, failure)

    def _forward(self, connection: ServerConnection, header: Header, payload: Payload, now: float) -> None:
        (service, value), attempt = headers.read_forward(header), headers.attempt(header)
        request = self._domain.running(connection.server).get(attempt)
        if request and (request.conversational or request.has_yielded):
            kind = "conversation" if request.conversational else "stream that has begun"
            self._error(connection, header | {"message": f"a {kind} cannot be forwarded"}, NIL, now)
        elif len(payload) > MAX_PAYLOAD:
            self._reply(connection, header, payload, now)
        else:
            self._domain.forward(connection.server, attempt, service, payload, len(payload), now, value)

    def _refuse(self, caller: Caller, failure: Failure, request: int | None = None) -> None:
        self._answer(caller, headers.make_failure(caller[1], *failure, request))

    def _answer(self, caller: Caller, reply: Header, payload: Payload = NIL) -> None:
        self._replies.send(caller[0], reply, payload, caller[2], monotonic())


def _caller(peer: Peer, header: Header) -> Caller:
    return peer, headers.call_id(header), "data" in header
