"""Sorts the messages that arrive, and turns each from a client into a call on the core."""

import math
from collections.abc import Callable
from time import monotonic
from typing import Any

from poolmgr.config.settings import BRIDGE
from poolmgr.core.domain import Domain
from poolmgr.core.shell import RequestView, ServerView, Shell
from poolmgr.core.values import BY_BLOCKTIME, STORE_SERVICE, ConversationMessage, Failure, Resent, Stage
from poolmgr.errors import SHUTTING_DOWN, CallError, Code, Outcome
from poolmgr.supervisor.requests import queues
from poolmgr.supervisor.requests.answers import Answers
from poolmgr.supervisor.requests.clients import ClientRegistry
from poolmgr.supervisor.requests.messages import Messages
from poolmgr.supervisor.requests.network import Network
from poolmgr.supervisor.requests.orphans import OrphanFinder
from poolmgr.supervisor.requests.replies import Caller, ReplySender
from poolmgr.supervisor.requests.server_connections import ServerConnection, ServerConnections
from poolmgr.supervisor.requests.sessions import Sessions
from poolmgr.wire import headers, messages
from poolmgr.wire.codec import (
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
from poolmgr.wire.headers import PLAIN_REQUEST, RequestOptions
from poolmgr.wire.transport import Peer, identity

_SESSION_IDS = "in a session, 'id' must be an integer, not below 0"
_UNSUBSCRIBED = Failure(Code.TPEBADDESC, Outcome.NOT_RUN, "the subscription was closed")


class Gateway:
    def __init__(
        self,
        domain: Domain,
        shell: Shell,
        connections: ServerConnections,
        answers: Answers,
        replies: ReplySender,
        sessions: Sessions,
        messages: Messages,
        network: Network,
        orphans: OrphanFinder,
    ) -> None:
        self._domain = domain
        self._shell = shell
        self._connections = connections
        self._answers = answers
        self._server_ops = answers.ops
        self._answer, self._refuse = replies.answer, replies.refuse
        self._sessions = sessions
        self._messages = messages
        self._network = network
        self._subscriptions = domain.events.subscriptions
        self._orphans = orphans
        self._calls = replies.calls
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
            "got": self._got,
            "many": self._many,
            "publish": self._publish,
            "subscribe": self._subscribe,
            "enqueue": self._use_queue,
            "dequeue": self._use_queue,
            "add_rule": self._change_rules,
            "remove_rule": self._change_rules,
        }

    def handle(self, peer: Peer, header: Header, payload: Payload, now: float) -> None:
        if None in header.values():  # many languages send nil for a field that they leave out
            header = {key: value for key, value in header.items() if value is not None}
        op = header.get("op")
        try:
            if op is None and header.get("v") == VERSION:
                self._submit(peer, header, payload, now)
            elif op == "reply" and peer in self._servers:
                self._answers.reply(self._servers[peer], header, payload, now)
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
            self._refuse(request.caller, failure, request.id or None)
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
        session = self._sessions.of.get(peer)
        if type(call_id) is not int or call_id < 0:
            call_id = headers.call_id(header)
            if session is not None:
                raise Malformed(_SESSION_IDS)
        if type(service) is not str or not 0 < len(service) <= MAX_NAME:
            service = headers.service(service)
        caller = peer, call_id, "data" in header
        may_be_refused = size > MAX_PAYLOAD or domain.clients_with_unread_replies
        if may_be_refused and (refusal := self._why_refuse(peer, size)):
            self._refuse(caller, refusal)
            return
        if not PLAIN_REQUEST.issuperset(header):
            origin = self._origin(header) if "from" in header else None
            options = headers.read_options(header, now, origin is not None)
            if origin is not None and origin.entry.key == BRIDGE:
                imported = self._network.options_to_import(service, header, options)
                if isinstance(imported, Failure):
                    self._refuse(caller, imported)
                    return
                is_awaited = self._network.is_awaited(origin, imported.passed_on.get("root"))
                options, origin = imported, origin if is_awaited else None
            elif "send" in options.passed_on and service in domain.deliveries.durable:
                if refusal := domain.why_unroutable(service, options.route):
                    self._refuse(caller, refusal)
                    return
                service, options = STORE_SERVICE, self._messages.options_to_store([service], header, options)
            elif "send" in options.passed_on and messages.read_send_fields(header):
                problem = f"delay and key need a durable service; give {service} DURABLE=Y in *SERVICES"
                self._refuse(caller, Failure(Code.TPEINVAL, Outcome.NOT_RUN, problem))
                return
            self._submit_with(options, caller, service, header, payload, origin, now)
            return
        result = domain.submit(service, payload, size, caller, now, session=session, call_id=call_id)
        if isinstance(result, Failure):
            self._refuse(caller, result)
        elif not result.ended:
            self._calls[caller] = result

    def _submit_with(
        self,
        options: RequestOptions,
        caller: Caller,
        service: str,
        header: Header,
        payload: Payload,
        origin: ServerView | None,
        now: float,
    ) -> None:
        domain, (priority, route, deadline, passed_on) = self._domain, options
        session, number = self._sessions.of.get(caller[0]), caller[1] if type(caller[1]) is int else 0
        waiter, turn = (
            None if header.get("op") == "send" and "send" in passed_on else caller,
            passed_on.get("turn"),
        )
        if deadline is None:  # BLOCKTIME limits only calls, not sends or conversations
            deadline = BY_BLOCKTIME if waiter and turn is None else math.inf
        settings = deadline, priority, route, passed_on, origin
        if "again" in header and turn is None:
            age, may_run, is_kept = headers.read_again(header)
            inherited = self._sessions.take_payload(session, number)
            kept = (payload if is_kept else inherited) if may_run else None
            resent = Resent(service, kept, len(kept or b""), waiter, *settings, session, number, age)
            result = domain.resubmit(resent, now)
        else:
            result = domain.submit(
                service, payload, len(payload), waiter, now, *settings, turn, session, number
            )
        if isinstance(result, Failure):
            self._refuse(caller, result)
        elif result.caller is None:
            self._answer(caller, headers.make_ack(caller[1]))
        elif not result.ended:
            self._calls[caller] = result
            if result.conversational or "stream" in passed_on or "dequeue" in passed_on:
                self._orphans.watch(result, now)
            elif origin is not None and header.get("wait"):
                domain.block(origin, result, now)

    def _why_refuse(self, peer: Peer, size: int) -> Failure | None:
        if size > MAX_PAYLOAD:
            return Failure(Code.TPELIMIT, Outcome.NOT_RUN, too_large("request", size))
        return self._domain.why_refuse(identity(peer))

    def _publish(self, peer: Peer, header: Header, payload: Payload, now: float) -> None:
        domain, name = self._domain, messages.event(header.get("event"))
        caller, session, number = self._caller_in_session(peer, header)
        origin = self._origin(header) if "from" in header else None
        options = headers.read_options(header, now, origin is not None)
        durable = domain.events.durable_subscribers(name)
        is_in_doubt = "again" in header and not (session and all(headers.read_again(header)[1:]))
        if refusal := self._why_refuse(peer, len(payload)):
            self._refuse(caller, refusal)
        elif durable or is_in_doubt or domain.is_in_journal(session, number):
            options = self._messages.options_to_store(durable, header, options, name)
            self._submit_with(options, caller, STORE_SERVICE, header, payload, origin, now)
        elif domain.stage is Stage.STOPPING and origin is None:
            self._refuse(caller, Failure(Code.TPESYSTEM, Outcome.NOT_RUN, SHUTTING_DOWN))
        else:
            domain.publish(name, payload, options.passed_on, origin, session, number, now)
            self._answer(caller, headers.make_ack(caller[1]))

    def _subscribe(self, peer: Peer, header: Header, _: Payload, __: float) -> None:
        patterns = messages.patterns(header.get("event"))
        window = headers.count(header, "window", messages.SUBSCRIPTION_WINDOW)
        caller, session, number = self._caller_in_session(peer, header)
        if "again" in header and header.get("run") is False:
            self._refuse(caller, _UNSUBSCRIBED)
        else:
            self._domain.subscribe(caller, patterns, window, session, number)

    def _use_queue(self, peer: Peer, header: Header, payload: Payload, now: float) -> None:
        caller = self._caller_in_session(peer, header)[0]
        origin = self._origin(header) if "from" in header else None
        options = self._why_refuse(peer, len(payload)) or queues.options_for(
            self._domain, header, headers.read_options(header, now, origin is not None)
        )
        if isinstance(options, Failure):
            self._refuse(caller, options)
        else:
            self._submit_with(options, caller, STORE_SERVICE, header, payload, origin, now)

    def _change_rules(self, peer: Peer, header: Header, _: Payload, now: float) -> None:
        caller, result = _caller(peer, header), queues.change_rules(self._domain, header, now)
        if isinstance(result, Failure):
            self._refuse(caller, result)
        else:
            self._answer(caller, headers.make_ack(caller[1]), encode(result))

    def _caller_in_session(self, peer: Peer, header: Header) -> tuple[Caller, object, int]:
        caller, session = _caller(peer, header), self._sessions.of.get(peer)
        if type(caller[1]) is int and caller[1] >= 0:
            return caller, session, caller[1]
        if session is not None:
            raise Malformed(_SESSION_IDS)
        return caller, None, 0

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
        self._answer(caller, headers.make_ack(caller[1]) | self._sessions.join(peer, header), encode(facts))

    def _got(self, peer: Peer, header: Header, _: Payload, __: float) -> None:
        if session := self._sessions.of.get(peer):
            self._domain.confirm(session, headers.read_ids(header))
            if header.get("rest"):
                self._domain.forget_unasked(session)

    def _many(self, peer: Peer, header: Header, payload: Payload, now: float) -> None:
        self._got(peer, header, NIL, now)
        requests = headers.read_many(payload)
        if not self._submit_together(peer, requests, now):
            for inner in list(map(headers.read_one_of_many, requests)):
                self.handle(peer, inner, inner["data"], now)

    def _submit_together(self, peer: Peer, requests: list[Any], now: float) -> bool:
        """Submit the requests in one step if all are calls of one service with no options, as from `map`."""
        try:
            service = requests[0][1]
            calls = [
                (data, len(data), (peer, number, True), number)
                for number, name, data in requests
                if name == service and type(number) is int and number >= 0 and type(data) is bytes
            ]
        except (LookupError, TypeError, ValueError):
            return False
        if len(calls) < len(requests) or type(service) is not str or self._domain.why_refuse(identity(peer)):
            return False
        accepted = self._domain.submit_many(service, calls, self._sessions.of.get(peer), now)
        self._calls.update({it.caller: it for it in accepted or () if not it.ended})
        return accepted is not None

    def _leave(self, peer: Peer, header: Header, payload: Payload, now: float) -> None:
        self._clients.leave(peer)
        self._ping(peer, header, payload, now)

    def _ping(self, peer: Peer, header: Header, _: Payload, __: float) -> None:
        caller = _caller(peer, header)
        if header.get("last"):
            self._sessions.note_leaving(peer)
        self._answer(caller, headers.make_ack(caller[1]))

    def _cancel(self, peer: Peer, header: Header, _: Payload, now: float) -> None:
        if request := self._find_call(peer, header):
            self._domain.cancel(request, now)
            return
        for caller in _possible_callers(peer, header):
            self._domain.stop_conversing(caller)
            if self._subscriptions.pop(caller, None):
                self._refuse(caller, _UNSUBSCRIBED)

    def _more(self, peer: Peer, header: Header, _: Payload, now: float) -> None:
        if request := self._find_call(peer, header):
            self._domain.note_taken(request, headers.count(header), now)
        elif self._subscriptions:
            for caller in self._subscriptions.keys() & _possible_callers(peer, header):
                self._domain.events.note_taken(caller, headers.count(header))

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
        server = self._connections.by_caller.get(marker) if type(marker) is str else None
        if server is not None and server in self._domain.servers_with_runs:  # learn which request it runs
            self._answers.collect(self._connections.of[server])
        return server


def _caller(peer: Peer, header: Header) -> Caller:
    return peer, headers.call_id(header), "data" in header


def _possible_callers(peer: Peer, header: Header) -> list[Caller]:
    """A message that refers to a call need not carry its payload as that call did."""
    return [(peer, headers.call_id(header), inline) for inline in (True, False)]
