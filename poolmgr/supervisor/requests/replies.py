"""Carries replies between the core's `ReplyBuffer` and the hub, and words the errors that replace them.

Replies that may leave a moment late, in company.

Under a backlog of quick requests, waking a client for each reply costs more than all else. A reply that has
already waited in a queue, with many others about to follow, loses little by two milliseconds more. If none
follows after all, it leaves when the hub's spurt ends.
"""

from time import monotonic

from poolmgr.core.dispatch.replies import Reply, ReplyBuffer
from poolmgr.core.timers import Timers
from poolmgr.errors import Code, Outcome
from poolmgr.runtime.events import Events
from poolmgr.wire.codec import MAX_INLINE, NIL, VERSION, Header, Payload
from poolmgr.wire.transport import Hub, Message, Peer, identity


class ReplySender:
    def __init__(self, hub: Hub, timers: Timers, events: Events, limit: int) -> None:
        self._hub = hub
        self.buffer = ReplyBuffer(self, timers, limit)
        self.held = self.buffer.clients
        self.unsent, self.disconnect, self.is_connected = hub.unsent, hub.disconnect, hub.is_connected
        self.find_unsent, self.log = hub.housekeep, events.log

    def send(self, peer: Peer, header: Header, payload: Payload, inline: bool, now: float) -> None:
        is_simple = len(payload) <= MAX_INLINE and not (self.held and identity(peer) in self.held)
        if not (is_simple and self._hub.reply(peer, header, payload, inline)):
            self.buffer.send(identity(peer), Reply((peer, header, payload, inline), len(payload)), now)

    def note_unsent(self, name: bytes) -> None:
        self.buffer.note_unsent(name, monotonic())

    def refusal(self, outcome: Outcome) -> Header:
        message = f"MAXREPLYBYTES={self.buffer.limit} is used up by replies that have not been read"
        return {"ok": False, "code": Code.TPELIMIT, "outcome": outcome, "message": message}

    def deliver(self, reply: Reply) -> bool:
        return self._hub.reply(*reply.message)

    def shed_error(self, reply: Reply) -> Reply:
        peer, header, _, inline = reply.message
        error = self.refusal(Outcome.FAILED)
        return Reply((peer, {"v": VERSION, "id": header["id"], **error}, NIL, inline), len(NIL))

    def dropped_notice(self, last: Reply) -> Reply:
        peer, _, _, inline = last.message
        notice = {"v": VERSION, "id": None, "dropped": True, **self.refusal(Outcome.UNKNOWN)}
        return Reply((peer, notice, NIL, inline), len(NIL))


BACKLOG = 16  # requests that must be waiting
QUICK = 0.0005  # seconds that the request may have run
_AGE = 0.002  # seconds after which the next reply takes the batch with it


class ReplyBatcher:
    def __init__(self, hub: Hub, outbox: ReplySender) -> None:
        self._hub = hub
        self._outbox = outbox
        self._due = 0.0
        self.open: dict[tuple[Peer, bool], list[Message]] = {}

    def add(self, peer: Peer, header: Header, payload: Payload, inline: bool, now: float) -> None:
        if not self.open:
            self._due = now + _AGE
        self.open.setdefault((peer, inline), []).append((header, payload))
        if now >= self._due:
            self.release(now)

    def release(self, now: float) -> None:
        batches, self.open = self.open, {}
        for (peer, inline), messages in batches.items():
            if peer in self._outbox.held or not self._hub.reply_together(peer, messages):
                for header, payload in messages:
                    self._outbox.send(peer, header, payload, inline, now)
