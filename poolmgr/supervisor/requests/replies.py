"""Sends replies to clients: at once, in a batch, or through the core's reply buffer."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from time import monotonic

from poolmgr.core.domain import Domain
from poolmgr.core.shell import Reply, ReplyTransport, RequestView
from poolmgr.core.values import Failure
from poolmgr.wire.codec import MAX_INLINE, NIL, Header, Payload, header_packer
from poolmgr.wire.headers import BatchedReply, CallId, make_dropped, make_failure, make_many, make_result
from poolmgr.wire.transport import Hub, Peer, identity

# A reply joins a batch only if BACKLOG requests are waiting and its own ran for less than BRIEF seconds.
BACKLOG = 16
BRIEF = 0.0005
_MAX_BATCH_AGE = 0.002  # seconds
_MAX_BATCHED = 4096  # bytes of payload

# Whom to answer: the peer, its id for the request, and whether it takes a payload inside the header.
Caller = tuple[Peer, CallId, bool]
STORED: Peer = ()  # stands for the peer of a durable message, whose reply stays in the supervisor


class HubTransport(ReplyTransport):
    """Carries the replies that the core has buffered. A message is the arguments of `Hub.reply`."""

    def __init__(self, hub: Hub) -> None:
        self._hub = hub

    def deliver(self, reply: Reply) -> bool:
        return self._hub.reply(*reply.message)

    def unsent(self, client: bytes) -> tuple[int, object]:
        return self._hub.unsent(client)

    def find_unsent(self) -> None:
        self._hub.housekeep()

    def disconnect(self, client: bytes) -> None:
        self._hub.disconnect(client)

    def error_for(self, reply: Reply, failure: Failure) -> Reply:
        peer, header, _, inline = reply.message
        return Reply((peer, make_failure(header["id"], *failure), NIL, inline), len(NIL))

    def dropped_notice(self, last: Reply, failure: Failure) -> Reply:
        peer, _, _, inline = last.message
        return Reply((peer, make_dropped(failure.message), NIL, inline), len(NIL))


class ReplySender:
    def __init__(self, hub: Hub, domain: Domain) -> None:
        self._hub = hub
        self._buffer = domain.send_reply
        self._may_send_directly = domain.may_send_directly
        self._behind = domain.clients_with_unread_replies
        self._batch_due = math.inf
        self._pack = header_packer()
        self.calls: dict[Caller, RequestView] = {}  # the requests whose callers have yet to be answered
        self.on_stored_replies: Callable[[Sequence[BatchedReply]], None] = lambda replies: None
        self.takes_many: set[Peer] = set()  # the clients that accept several replies in one message
        self.batches: defaultdict[tuple[Peer, bool], list[BatchedReply]] = defaultdict(list)

    def send(self, peer: Peer, header: Header, payload: Payload, inline: bool, now: float) -> None:
        if peer is STORED:
            self.on_stored_replies([header | {"data": payload}])
            return
        is_simple = len(payload) <= MAX_INLINE and not (self._behind and identity(peer) in self._behind)
        if not (is_simple and self._hub.reply(peer, header, payload, inline)):
            self._buffer(identity(peer), Reply((peer, header, payload, inline), len(payload)), now)

    def answer(self, caller: Caller, reply: Header, payload: Payload = NIL) -> None:
        self.send(caller[0], reply, payload, caller[2], monotonic())

    def refuse(self, caller: Caller, failure: Failure, request: int | None = None) -> None:
        self.answer(caller, make_failure(caller[1], *failure, request))

    def add_to_batch(self, caller: Caller, header: Header, payload: Payload, now: float) -> None:
        """Delay a reply a little, so that it leaves together with those that follow.

        Under a backlog of quick requests, waking a client for each reply costs more than all else. If no
        reply follows, the main loop sends the batch when the hub has finished reading.
        """
        peer, _, inline = caller
        if len(payload) > _MAX_BATCHED:
            self.send(peer, header, payload, inline, now)
        else:
            header["data"] = payload
            self.batches[peer, inline].append(header)
        self.send_batches_if_due(now)

    def send_batches_if_due(self, now: float) -> None:
        if now >= self._batch_due:
            self.send_batches(now)
        elif self.batches and self._batch_due == math.inf:
            self._batch_due = now + _MAX_BATCH_AGE

    def send_batches(self, now: float) -> None:
        self._batch_due = math.inf
        while self.batches:
            (peer, inline), replies = self.batches.popitem()
            if peer is STORED:
                self.on_stored_replies(replies)
                continue
            if len(replies) > 1 and peer in self.takes_many:
                many = self._pack(replies)
                may_send = self._may_send_directly(identity(peer), len(many))
                if may_send and self._hub.reply(peer, make_many(), many, inline):
                    continue
            for reply in replies:
                if isinstance(reply, dict):
                    self.send(peer, reply, reply.pop("data"), inline, now)
                else:
                    self.send(peer, make_result(*reply[:3]), reply[3], inline, now)
