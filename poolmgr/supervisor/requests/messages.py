"""The supervisor's part in durable messages and events. It is the core's `MessageShell`.

A durable send becomes a call to the system server, whose reply is the message's number. So does an event that
has durable subscribers, and its other copies are given out when that call has succeeded.
"""

import secrets
from collections.abc import Mapping, Sequence
from time import monotonic
from typing import Any

from poolmgr.config.settings import MESSAGE_SERVER
from poolmgr.core.domain import SECRET_SIZE, Domain
from poolmgr.core.shell import RequestView, ServerView
from poolmgr.core.values import Claim, DeliveryTerms, Failure, StoredCounts, Verdict
from poolmgr.errors import Code, Outcome
from poolmgr.runtime import logs
from poolmgr.supervisor.requests import queues
from poolmgr.supervisor.requests.replies import STORED, ReplySender
from poolmgr.supervisor.requests.server_connections import ServerConnection, ServerConnections
from poolmgr.wire import messages
from poolmgr.wire.codec import Header, Malformed, Payload, header_packer
from poolmgr.wire.headers import BatchedReply, RequestOptions
from poolmgr.wire.messages import Order

_MAX_VERDICTS = 1000  # in one message


class Messages:
    def __init__(self, domain: Domain, connections: ServerConnections, replies: ReplySender) -> None:
        self._domain = domain
        self._deliveries, self._events = domain.deliveries, domain.events
        self._connections = connections
        self._replies = replies
        self._pack = header_packer()
        replies.on_stored_replies = self._note_replies

    def begin(self, now: float) -> None:
        self._deliveries.begin(self, secrets.token_bytes(SECRET_SIZE), now)
        self._events.begin(self, now)

    def options_to_store(
        self, services: list[str], header: Header, options: RequestOptions, event: str | None = None
    ) -> RequestOptions:
        """Return the options of the call that stores a send, or the durable copies of an event."""
        settings_of = self._deliveries.settings_of
        passed_on = {key: value for key, value in options.passed_on.items() if key != "send"}
        order = Order(
            {service: options.priority or settings_of(service).priority for service in services},
            passed_on | {"event": event} if event else passed_on,
            options.route,
            publish=event is not None,
            unchecked=self._events.unknown if event else (),
            **({} if event else messages.read_send_fields(header)),
        )
        return RequestOptions(
            None, None, options.deadline, passed_on | {"store": order._asdict(), "from": header.get("from")}
        )

    def note_published(self, request: RequestView, now: float) -> None:
        """Give out the other copies of an event whose durable ones have been stored."""
        fields = request.headers or {}
        if order := fields.get("store"):
            passed_on, marker = order["headers"], fields.get("from")
            origin = self._connections.by_caller.get(marker) if type(marker) is str else None
            session = request.session if request.caller else None
            self._domain.publish(
                passed_on["event"],
                request.payload,
                passed_on,
                origin,
                session,
                request.call_id,
                now,
                order["to"],
            )

    def note_logged(self, level: str, event: str, message: str, fields: Mapping[str, object]) -> None:
        name = messages.OWN_EVENTS + event
        if self._events.wants_own(name, fields.get("root")):
            record = {"timestamp": logs.timestamp(), "level": level, "event": event, "message": message}
            self._events.publish_own(
                name, self._pack(record | {key: _plain(it) for key, it in fields.items()})
            )
        for name, data in queues.system_events(self._domain, level, event, message, fields):
            if self._events.wants_own(name, fields.get("root")):
                self._events.publish_own(name, self._pack(data))

    def deliver(self, connection: ServerConnection, header: Header, payload: Payload, now: float) -> None:
        """Take what the system server has committed."""
        if connection.server.entry.key != MESSAGE_SERVER:
            raise Malformed("only poolmgr's own server may send 'deliver'")
        deliveries = self._deliveries
        if not self._domain.is_delivering(connection.server):  # it sent this to the last supervisor
            return
        deliveries.settle(header.get("settled", []))
        claims = (
            Claim(*it[:4], data, it.priority, it.route, it.headers, it.age, (STORED, it.id, True))
            for it, data in messages.read_claimed(header, payload)
        )
        deliveries.deliver(claims, now)
        if "claims" in header:
            deliveries.note_all_offered(header["claims"])
        if "counts" in header:
            size = len(StoredCounts._fields)
            counts = {service: StoredCounts(*fields[:size]) for service, fields in header["counts"].items()}
            deliveries.note_counts(counts, header.get("problem"), now)

    def grant(self, server: ServerView, holder: str) -> None:
        self._connections.tell(server, "grant", holder=holder)

    def offer(self, server: ServerView, terms: Mapping[str, DeliveryTerms], max_bytes: int) -> None:
        self._connections.tell(server, "terms", terms=terms, max_bytes=max_bytes)

    def report(self, server: ServerView, verdicts: Sequence[Verdict]) -> None:
        plain = [verdict for verdict in verdicts if verdict.reply is None]
        for start in range(0, len(plain), _MAX_VERDICTS):
            self._connections.tell(server, "verdicts", verdicts=plain[start : start + _MAX_VERDICTS])
        for verdict in verdicts:
            if reply := verdict.reply:  # its data may be too large for a header
                alone = [verdict._replace(reply=reply._replace(payload=b""))]
                self._connections.tell(server, "verdicts", reply.payload, verdicts=alone)

    def push(self, caller: Any, event: str, payload: Any, serial: int) -> None:
        self._replies.send(
            caller[0], messages.make_event(caller[1], event, serial), payload, caller[2], monotonic()
        )

    def _note_replies(self, replies: Sequence[BatchedReply]) -> None:
        self._deliveries.note_ends(map(_ending, replies), dict(map(_result, replies)))


def _result(reply: Any) -> tuple[int, tuple[int, Payload]]:
    if type(reply) is tuple:
        return reply[0], (0, reply[3])
    return reply["id"], (reply.get("rcode", 0), reply["data"])


def _ending(reply: Any) -> tuple[int, float, Failure | None]:
    if type(reply) is tuple:
        return reply[0], reply[2], None
    failure = (
        None if reply["ok"] else Failure(Code(reply["code"]), Outcome(reply["outcome"]), reply["message"])
    )
    return reply["id"], reply.get("time", 0.0), failure


def _plain(value: object) -> object:
    return value if value is None or isinstance(value, str | int | float) else repr(value)
