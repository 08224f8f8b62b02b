"""Turns each message from a client or a server into a call on the core, and each ending into a reply."""

from collections.abc import Callable
from time import monotonic

from poolmgr.core.broker import HELD
from poolmgr.core.domain import Domain
from poolmgr.core.request import BY_BLOCKTIME, Failure, Request
from poolmgr.core.server import Phase, Server
from poolmgr.errors import CallError, Code, Outcome
from poolmgr.supervisor.contacts import Contact, Contacts
from poolmgr.supervisor.outbox import Outbox
from poolmgr.wire import answers, requests
from poolmgr.wire.hub import Peer, identity
from poolmgr.wire.messages import MAX_PAYLOAD, NIL, VERSION, Header, Malformed, Payload, too_large

_FOREVER = float("inf")


class Gateway:
    def __init__(self, domain: Domain, contacts: Contacts, outbox: Outbox) -> None:
        self._domain = domain
        self._broker = domain.broker
        self._contacts = contacts
        self._outbox = outbox
        self._calls: dict[tuple[Peer, requests.CallId], Request] = {}
        self._client_ops: dict[str, Callable[[Peer, Header, Payload], None]] = {
            "call": self._submit,
            "send": self._submit,
            "cancel": self._cancel,
            "wait": self._wait,
        }
        self._server_ops: dict[str, Callable[[Contact, Header, Payload], None]] = {
            "ready": self._ready,
            "reply": self._reply,
            "error": self._error,
            "forward": self._forward,
        }

    def handle(self, peer: Peer, header: Header, payload: Payload) -> None:
        try:
            op = header.get("op", "call")
            if type(op) is not str:
                raise Malformed("'op' must be text")
            contact = self._contacts.by_identity.get(peer if type(peer) is bytes else peer[0])  # type: ignore[arg-type]
            if contact is not None and op in self._server_ops:
                contact.peer = peer
                self._server_ops[op](contact, header, payload)
            elif header.get("v") != VERSION:
                raise Malformed(f"'v' must be {VERSION}, the version of the protocol that this domain speaks")
            elif op in self._client_ops:
                self._client_ops[op](peer, header, payload)
            else:
                raise Malformed("a client's 'op' must be call, send, cancel or wait")
        except Malformed as error:
            self.reject(peer, error, header)

    def reject(self, peer: Peer, error: Malformed, header: Header | None = None) -> None:
        contact = self._contacts.by_identity.get(identity(peer))
        if contact is not None:  # its request would otherwise never end
            self._domain.fleet.kill(contact.server, f"broke the protocol: {error}", monotonic())
            return
        self._domain.shell.log("warning", "malformed", f"a client's message was refused: {error}")
        try:
            call_id = requests.call_id(header or {})
        except Malformed:
            call_id = None
        caller = peer, call_id, type((header or {}).get("data")) is bytes
        self._refuse(caller, Failure(Code.TPEPROTO, Outcome.NOT_RUN, str(error)))

    def fail(self, request: Request, failure: Failure) -> None:
        if request.caller is not None:
            self._forget(request)
            self._refuse(request.caller, failure)
        elif failure.outcome is not Outcome.NOT_RUN or failure.code is not Code.TPETIME:
            message = f"a send to {request.service} ended with {CallError(*failure)}"
            self._domain.shell.log("warning", "send_failed", message, queue=request.route.queue.name)

    def announce_reload(self) -> None:
        for contact in list(self._contacts.of.values()):
            contact.missed_reload = True
            self._tell_reload(contact, monotonic())

    def _submit(self, peer: Peer, header: Header, payload: Payload) -> None:
        now = monotonic()
        call_id = requests.call_id(header)
        caller = peer, call_id, "data" in header
        replied = header.get("op") != "send"
        deadline = requests.deadline(header, now)
        if deadline is None:
            deadline = BY_BLOCKTIME if replied else _FOREVER
        size = len(payload)
        request = Request(
            requests.service(header.get("service")),
            payload,
            size,
            caller if replied else None,
            deadline,
            requests.priority(header.get("priority")),
        )
        origin = self._origin(header) if "from" in header else None
        if size > MAX_PAYLOAD:
            self._refuse(caller, Failure(Code.TPELIMIT, Outcome.NOT_RUN, too_large("request", size)))
        elif self._outbox.held and self._outbox.is_choked(peer, now):
            self._answer(caller, self._outbox.refusal(Outcome.NOT_RUN), NIL, now)
        elif failure := self._broker.submit(request, origin, now):
            self._refuse(caller, failure)
        elif not replied:
            self._answer(caller, {"ok": True}, NIL, now)
        elif not request.ended:
            self._calls[peer, call_id] = request
            if origin is not None and header.get("wait"):
                self._broker.block(origin, request, now)

    def _cancel(self, peer: Peer, header: Header, _: Payload) -> None:
        if request := self._calls.get((peer, requests.call_id(header))):
            self._broker.cancel(request, monotonic())

    def _wait(self, peer: Peer, header: Header, _: Payload) -> None:
        request, origin = self._calls.get((peer, requests.call_id(header))), self._origin(header)
        if request is not None and origin is not None:
            self._broker.block(origin, request, monotonic())

    def _origin(self, header: Header) -> Server | None:
        marker = header.get("from")
        return self._contacts.by_caller.get(marker) if type(marker) is str else None

    def _ready(self, contact: Contact, header: Header, _: Payload) -> None:
        ready, now = answers.ready(header), monotonic()
        contact.inline, contact.hooks = ready.inline, ready.hooks
        if ready.traceback:
            text = "failed in on_reload, and serves on"
            self._domain.fleet.log(
                "error", "reload_failed", contact.server, text, now, detail=ready.traceback
            )
        self._domain.ready(contact.server, ready.services, ready.slots, now)
        self._tell_reload(contact, now)

    def _tell_reload(self, contact: Contact, now: float) -> None:
        if contact.missed_reload and "reload" in contact.hooks and contact.server.phase is Phase.SERVING:
            contact.missed_reload = False
            self._broker.hold(contact.server, "on_reload", now)
            self._contacts.tell(contact.server, "reload")

    def _reply(self, contact: Contact, header: Header, payload: Payload) -> None:
        self._conclude(contact.server, header, {"ok": True}, payload)

    def _error(self, contact: Contact, header: Header, payload: Payload) -> None:
        server, error = contact.server, answers.error(header)
        request = server.running.get(_attempt(header))
        if request is None:
            return
        if error.ran:
            outcome = Outcome.FAILED
        else:
            outcome = Outcome.UNKNOWN if request.hops or request.retries else Outcome.NOT_RUN
        if error.code is not Code.TPESVCFAIL or request.caller is None:
            text = f"failed in {request.service}: {error.message}"
            self._domain.fleet.log(
                "error", "service_error", server, text, 0, history=False, detail=error.traceback
            )
        reply = {
            "ok": False,
            "code": error.code,
            "outcome": outcome,
            "message": error.message,
            "rcode": error.rcode,
        }
        self._conclude(server, header, reply, payload)

    def _forward(self, contact: Contact, header: Header, payload: Payload) -> None:
        service = requests.service(header.get("service"))
        if len(payload) > MAX_PAYLOAD:
            self._conclude(contact.server, header, {}, payload)
        else:
            self._broker.forward(
                contact.server, _attempt(header), service, payload, len(payload), monotonic()
            )

    def _conclude(self, server: Server, header: Header, reply: Header, payload: Payload) -> None:
        now = monotonic()
        request = self._broker.finish(server, _attempt(header), now)
        if request is None or request.caller is None:
            return
        self._forget(request)
        if len(payload) > MAX_PAYLOAD:
            self._refuse(
                request.caller, Failure(Code.TPELIMIT, Outcome.FAILED, too_large("reply", len(payload)))
            )
            return
        reply["wait"] = request.waited
        reply["time"] = now - request.started_at
        self._answer(request.caller, reply, payload, now)

    def _forget(self, request: Request) -> None:
        key = request.caller[:2]
        if self._calls.get(key) is request:
            del self._calls[key]

    def _refuse(self, caller: tuple[Peer, requests.CallId, bool], failure: Failure) -> None:
        self._answer(caller, {"ok": False, **failure._asdict()}, NIL, monotonic())

    def _answer(
        self, caller: tuple[Peer, requests.CallId, bool], reply: Header, payload: Payload, now: float
    ) -> None:
        peer, reply["id"], inline = caller
        reply["v"] = VERSION
        self._outbox.send(peer, reply, payload, inline, now)


def _attempt(header: Header) -> int:
    attempt = header.get("attempt")
    if type(attempt) is not int or attempt == HELD:
        raise Malformed("'attempt' must be that of the call being answered")
    return attempt
