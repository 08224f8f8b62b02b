"""Replies on their way to clients.

What a client is not reading is held for it, within MAXREPLYBYTES for the whole domain. Past that, its
replies are replaced by short errors and its new requests are refused; other clients never notice.
"""

from collections import deque
from dataclasses import dataclass, field

from poolmgr.core.timers import Timers
from poolmgr.errors import Code, Outcome
from poolmgr.supervisor.events import Events
from poolmgr.wire.messages import MAX_INLINE, NIL, VERSION, Header, Payload
from poolmgr.wire.transport import Hub, Peer, Unsent, identity

_OVERHEAD = 512  # bytes that a held reply takes beside its payload
_IN_TRANSIT = 8 * 2**20  # no large payload is handed to the hub while it holds this much for the client
_STALLED = 0.5  # seconds without progress, after which a client counts as not reading
_SOON, _LATER = 0.002, 0.1  # seconds between tries, while a client reads and while none does
_FULL = Unsent.FULL
_BURST = 4  # times the limit, for clients that are still reading


@dataclass
class _Held:
    moved_at: float
    replies: deque[tuple[Peer, Header, Payload, bool]] = field(default_factory=deque)


class Outbox:
    def __init__(self, hub: Hub, timers: Timers, events: Events, limit: int) -> None:
        self._timers = timers
        self._hub = hub
        self._events = events
        self.limit = limit
        self.held: dict[bytes, _Held] = {}
        self.bytes = 0
        self.shed = 0
        self._notices = 0  # bytes of `bytes` that are errors

    def send(self, peer: Peer, header: Header, payload: Payload, inline: bool, now: float) -> None:
        if not self.held and len(payload) <= MAX_INLINE:
            if self._hub.send(peer, header, payload, inline) is not _FULL:
                return
        elif identity(peer) not in self.held and self._pass(peer, header, payload, inline):
            return
        if identity(peer) not in self.held:
            self._timers.set(self, now + _SOON, self._retry)
        held = self.held.setdefault(identity(peer), _Held(now))
        if payload is not NIL and self._overfull(held, now):
            self._count_shed()
            header, payload = {"v": VERSION, "id": header["id"], **self.refusal(Outcome.FAILED)}, NIL
        if payload is NIL:
            if self._notices >= self.limit and now - held.moved_at >= _STALLED:
                self._count_shed()
                return
            self._notices += _OVERHEAD
        held.replies.append((peer, header, payload, inline))
        self.bytes += _OVERHEAD + len(payload)

    def is_choked(self, peer: Peer, now: float) -> bool:
        held = self.held.get(identity(peer))
        return held is not None and self._overfull(held, now)

    def refusal(self, outcome: Outcome) -> Header:
        message = f"this client is not reading its replies, and MAXREPLYBYTES={self.limit} is used up"
        return {"ok": False, "code": Code.TPELIMIT, "outcome": outcome, "message": message}

    def flush(self, now: float) -> float:
        """Returns how soon to try again."""
        for name, held in list(self.held.items()):
            while held.replies and self._pass(*held.replies[0]):
                payload = held.replies.popleft()[2]
                self.bytes -= _OVERHEAD + len(payload)
                self._notices -= _OVERHEAD * (payload is NIL)
                held.moved_at = now
            if not held.replies:
                del self.held[name]
        return _SOON if any(now - held.moved_at < _STALLED for held in self.held.values()) else _LATER

    def _retry(self, _: object, now: float) -> None:
        pause = self.flush(now)
        if self.held:
            self._timers.set(self, now + pause, self._retry)

    def _pass(self, peer: Peer, header: Header, payload: Payload, inline: bool) -> bool:
        """A client that has gone counts as served."""
        if len(payload) > MAX_INLINE and self._hub.unsent(identity(peer)) >= _IN_TRANSIT:
            return False
        return self._hub.send(peer, header, payload, inline) is not _FULL

    def _overfull(self, held: _Held, now: float) -> bool:
        return self.bytes >= self.limit * (1 if now - held.moved_at >= _STALLED else _BURST)

    def _count_shed(self) -> None:
        self.shed += 1
        message = f"a client is not reading, and MAXREPLYBYTES={self.limit} is used up: a reply was dropped"
        self._events.log("warning", "reply_shed", message)
