"""Carries replies between the core's `ReplyBuffer` and the hub, and words the errors that replace them."""

from time import monotonic

from poolmgr.core.replies import Reply, ReplyBuffer
from poolmgr.core.timers import Timers
from poolmgr.errors import Code, Outcome
from poolmgr.supervisor.events import Events
from poolmgr.wire.messages import MAX_INLINE, NIL, VERSION, Header, Payload
from poolmgr.wire.transport import Hub, Peer, identity


class Outbox:
    def __init__(self, hub: Hub, timers: Timers, events: Events, limit: int) -> None:
        self._hub = hub
        self.buffer = ReplyBuffer(self, timers, limit)
        self.held = self.buffer.clients
        self.unsent, self.disconnect, self.is_connected = hub.unsent, hub.disconnect, hub.is_connected
        self.find_unsent, self.log = hub.tidy, events.log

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
