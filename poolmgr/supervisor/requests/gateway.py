"""Turns each message from a client or a server into a call on the core, and each ending into a reply."""

from collections.abc import Callable
from time import monotonic
from typing import Any

from poolmgr.core.dispatch.broker import HELD
from poolmgr.core.dispatch.conversations import ConversationMessage, Conversations
from poolmgr.core.domain import Domain
from poolmgr.core.model.request import DEFAULT_ROUTE, Failure, Request, RouteKey
from poolmgr.core.model.server import Server
from poolmgr.errors import CallError, Code, Outcome
from poolmgr.supervisor.processes.reload_hooks import ReloadHooks
from poolmgr.supervisor.requests.clients import ClientRegistry
from poolmgr.supervisor.requests.replies import BACKLOG, QUICK, ReplyBatcher, ReplySender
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
from poolmgr.wire.transport import Peer, identity

# Whom to answer: the peer, its id for the request, and whether it takes a payload inside the header.
Caller = tuple[Peer, headers.CallId, bool]

_FOREVER = float("inf")
_PLAIN = frozenset({"v", "id", "service", "data"})  # the keys of a call that asks for nothing special


class Gateway:
    def __init__(
        self,
        domain: Domain,
        contacts: ServerConnections,
        outbox: ReplySender,
        batches: ReplyBatcher,
        hooks: ReloadHooks,
    ) -> None:
        self._batches = batches
        self._hooks = hooks
        self._domain = domain
        self._broker = domain.broker
        self._contacts = contacts
        self._outbox = outbox
        self._calls: dict[Caller, Request] = {}
        self._talks = Conversations(domain.timers, self._relay)
        self._guests = ClientRegistry()
        self._servers: dict[Any, ServerConnection] = contacts.by_identity
        self._client_ops: dict[str, Callable[[Peer, Header, Payload, float], None]] = {
            "call": self._submit,
            "send": self._submit,
            "connect": self._submit,
            "say": self._take_part,
            "hear": self._take_part,
            "join": self._join,
            "leave": self._leave,
            "ping": self._ping,
            "cancel": self._cancel,
            "wait": self._wait,
        }
        self._server_ops: dict[str, Callable[[ServerConnection, Header, Payload, float], None]] = {
            "ready": self._ready,
            "reply": self._reply,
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
                contact = self._servers[identity(peer)]
                contact.peer = peer
                self._server_ops[op](contact, header, payload, now)
            elif header.get("v") != VERSION:
                raise Malformed(f"'v' must be {VERSION}, the version of the protocol that this domain speaks")
            elif type(op) is str and op in self._client_ops:
                self._client_ops[op](peer, header, payload, now)
            else:
                raise Malformed(f"a client's 'op' must be one of {', '.join(self._client_ops)}")
        except Malformed as error:
            self.reject(peer, error, header)

    def reject(self, peer: Peer, error: Malformed, header: Header | None = None) -> None:
        contact = self._servers.get(identity(peer))
        if contact is not None:  # its request would otherwise never end
            self._domain.manager.kill(contact.server, f"broke the protocol: {error}", monotonic())
            return
        self._domain.shell.log("warning", "malformed", f"a client's message was refused: {error}")
        try:
            call_id = headers.call_id(header or {})
        except Malformed:
            call_id = None
        caller = peer, call_id, type((header or {}).get("data")) is bytes
        self._refuse(caller, Failure(Code.TPEPROTO, Outcome.NOT_RUN, str(error)))

    def fail(self, request: Request, failure: Failure) -> None:
        self._talks.end(request)
        if request.caller is not None:
            self._calls.pop(request.caller, None)
            self._answer(request.caller, {"ok": False, **failure._asdict(), "request": request.id})
        elif failure.outcome is not Outcome.NOT_RUN or failure.code is not Code.TPETIME:
            message = f"a send to {request.service} ended with {CallError(*failure)}"
            self._domain.shell.log(
                "warning", "send_failed", message, queue=request.route.queue.name, **request.trace
            )

    def hang_up_on_the_dead(self, now: float) -> None:
        """Once a second: a conversation has no deadline to free its server from a caller who has gone."""
        for request in [talk.request for talk in self._talks.open.values()]:
            if not self._outbox.is_connected(request.caller[0], request.caller[2]):
                self._broker.cancel(request, now)

    def clients(self, now: float) -> list[dict[str, Any]]:
        return self._guests.present({peer for peer, *_ in self._calls}, now)

    def _submit(self, peer: Peer, header: Header, payload: Payload, now: float) -> None:
        call_id, service = header.get("id"), header.get("service")
        if type(call_id) is not int:
            call_id = headers.call_id(header)
        if type(service) is not str or not 0 < len(service) <= MAX_NAME:
            service = headers.service(service)
        caller = peer, call_id, "data" in header
        request = Request(service, payload, len(payload), caller)
        origin = None if _PLAIN.issuperset(header) else self._read_terms(request, header, now)
        if request.size > MAX_PAYLOAD:
            self._refuse(caller, Failure(Code.TPELIMIT, Outcome.NOT_RUN, too_large("request", request.size)))
        elif self._outbox.held and self._outbox.buffer.is_over_limit(identity(peer)):
            self._answer(caller, self._outbox.refusal(Outcome.NOT_RUN))
        elif failure := self._broker.submit(request, origin, now):
            self._refuse(caller, failure)
        elif request.caller is None:
            self._answer(caller, {"ok": True})
        elif not request.ended:
            self._calls[caller] = request
            if request.aim is not DEFAULT_ROUTE and request.aim.conversational:
                self._talks.begin(request, servers_turn=bool(header.get("give")))
            elif origin is not None and header.get("wait"):
                self._broker.block(origin, request, now)

    def _read_terms(self, request: Request, header: Header, now: float) -> Server | None:
        """Returns the server that sent it, if one did."""
        request.asked_priority = headers.priority(header.get("priority"))
        request.value, op = headers.route(header.get("route")), header.get("op")
        origin = self._origin(header)
        extras = request.extras = {}
        if type(client := header.get("client")) is bytes and len(client) <= MAX_NAME:
            extras["client"] = client
        if origin is not None and type(root := header.get("root")) is int:
            extras["root"] = root
        if "traceparent" in header and (trace := headers.traceparent(header["traceparent"])):
            extras["traceparent"] = trace
        if op == "send":
            request.caller, request.deadline = None, _FOREVER
            extras["send"] = True
        elif op == "connect":
            request.aim, request.deadline = RouteKey(conversational=True), _FOREVER
            extras["turn"] = bool(header.get("give"))
        if (deadline := headers.deadline(header, now)) is not None:
            request.deadline = deadline
        return origin

    def _take_part(self, peer: Peer, header: Header, payload: Payload, now: float) -> None:
        """A caller names its conversation by the id of its `connect`, and a server by the request's."""
        caller, number = (peer, headers.call_id(header), "data" in header), header.get("request")
        if by_server := "request" in header:
            running = origin.running.values() if (origin := self._origin(header)) else ()
            request = next((it for it in running if it.id == number), None)
        else:
            request = self._named(peer, {"id": header.get("connect")})
        word = ConversationMessage(payload, bool(header.get("give"))) if header["op"] == "say" else None
        if len(payload) > MAX_PAYLOAD:
            self._refuse(caller, Failure(Code.TPELIMIT, Outcome.NOT_RUN, too_large("message", len(payload))))
        else:
            self._talks.take_part(
                request.id if request else None, by_server, caller, word, headers.deadline(header, now), now
            )

    def _relay(self, caller: Caller, news: ConversationMessage | Failure) -> None:
        if isinstance(news, Failure):
            self._refuse(caller, news)
        else:
            self._answer(caller, {"ok": True, "turn": news.turn, "over": news.over}, news.payload or NIL)

    def _join(self, peer: Peer, header: Header, _: Payload, now: float) -> None:
        """The reply has what a caller needs in order to be routed by a field of its data."""
        caller = peer, headers.call_id(header), "data" in header
        if "pid" in header:
            self._guests.join(peer, header, now)
        fields = {service: ranges.field for service, ranges in self._domain.routes.criteria.items()}
        self._answer(
            caller,
            {"ok": True},
            encode({"fields": fields, "blocktime": self._domain.registry.settings.blocktime}),
        )

    def _leave(self, peer: Peer, header: Header, payload: Payload, now: float) -> None:
        self._guests.leave(peer)
        self._ping(peer, header, payload, now)

    def _ping(self, peer: Peer, header: Header, _: Payload, __: float) -> None:
        self._answer((peer, headers.call_id(header), "data" in header), {"ok": True})

    def _cancel(self, peer: Peer, header: Header, _: Payload, now: float) -> None:
        if request := self._named(peer, header):
            self._broker.cancel(request, now)
        elif self._talks.open:
            for inline in (True, False):
                self._talks.withdraw((peer, headers.call_id(header), inline))

    def _wait(self, peer: Peer, header: Header, _: Payload, now: float) -> None:
        request, origin = self._named(peer, header), self._origin(header)
        if request is not None and origin is not None:
            self._broker.block(origin, request, now)

    def _named(self, peer: Peer, header: Header) -> Request | None:
        call_id = headers.call_id(header)
        return self._calls.get((peer, call_id, True)) or self._calls.get((peer, call_id, False))

    def _origin(self, header: Header) -> Server | None:
        marker = header.get("from")
        return self._contacts.by_caller.get(marker) if type(marker) is str else None

    def _ready(self, contact: ServerConnection, header: Header, _: Payload, now: float) -> None:
        ready = headers.read_ready(header)
        contact.inline, contact.hooks, contact.routines = ready.inline, ready.hooks, ready.routines
        if ready.traceback:
            self._hooks.note_failure(contact.server, ready.traceback, now)
        self._domain.ready(contact.server, ready.services, ready.slots, now)
        self._hooks.proceed(now)

    def _reply(
        self,
        contact: ServerConnection,
        header: Header,
        payload: Payload,
        now: float,
        fault: Header | None = None,
    ) -> None:
        attempt = header.get("attempt")
        if type(attempt) is not int or attempt == HELD:
            attempt = _attempt(header)
        if "rcode" in header and not fault:
            fault = {"rcode": headers.rcode(header)}
        request = self._broker.finish(contact.server, attempt, now)
        if request is None or request.caller is None:
            return
        peer, call_id, inline = caller = request.caller
        self._calls.pop(caller, None)
        if request.aim is not DEFAULT_ROUTE:
            self._talks.end(request)
        if len(payload) > MAX_PAYLOAD:
            self._refuse(caller, Failure(Code.TPELIMIT, Outcome.FAILED, too_large("reply", len(payload))))
            return
        took = now - request.started_at
        reply = {"v": VERSION, "id": call_id, "ok": True, "wait": request.waited, "time": took}
        if fault:
            reply |= fault
        if request.route.queue.waiting.depth >= BACKLOG and took < QUICK and len(payload) <= MAX_INLINE:
            self._batches.add(peer, reply, payload, inline, now)
            return
        self._outbox.send(peer, reply, payload, inline, now)
        if self._batches.open:
            self._batches.release(now)

    def _error(self, contact: ServerConnection, header: Header, payload: Payload, now: float) -> None:
        server, error = contact.server, headers.read_error(header)
        request = server.running.get(_attempt(header))
        if request is None:
            return
        if error.leaving:
            self._domain.manager.excuse(server, f"asked to exit after {request.service}", now)
        outcome = Outcome.FAILED if error.ran else request.unstarted
        if error.code is not Code.TPESVCFAIL or request.caller is None:
            text = f"failed in {request.service}: {error.message}"
            self._domain.manager.log(
                "error",
                "service_error",
                server,
                text,
                0,
                history=False,
                detail=error.traceback,
                request=request,
            )
        reply = {
            "ok": False,
            "code": error.code,
            "outcome": outcome,
            "message": error.message,
            "rcode": error.rcode,
            "request": request.id,
        }
        self._reply(contact, header, payload, now, reply)

    def _forward(self, contact: ServerConnection, header: Header, payload: Payload, now: float) -> None:
        service, value = headers.service(header.get("service")), headers.route(header.get("route"))
        if (request := contact.server.running.get(_attempt(header))) and request.aim.conversational:
            self._error(contact, header | {"message": "a conversation cannot be forwarded"}, NIL, now)
        elif len(payload) > MAX_PAYLOAD:
            self._reply(contact, header, payload, now)
        else:
            self._broker.forward(contact.server, _attempt(header), service, payload, len(payload), now, value)

    def _refuse(self, caller: Caller, failure: Failure) -> None:
        self._answer(caller, {"ok": False, **failure._asdict()})

    def _answer(self, caller: Caller, reply: Header, payload: Payload = NIL) -> None:
        peer, call_id, inline = caller
        self._outbox.send(peer, {"v": VERSION, "id": call_id, **reply}, payload, inline, monotonic())


def _attempt(header: Header) -> int:
    attempt = header.get("attempt")
    if type(attempt) is float and attempt.is_integer():  # as JavaScript may encode a large integer
        attempt = int(attempt)
    if type(attempt) is not int or attempt == HELD:
        raise Malformed("'attempt' must be that of the call being answered")
    return attempt
