"""Replies on their way to clients.

What a client has not yet read is held for it. Clients that have stopped reading share MAXREPLYBYTES, and all
clients four times that. Past either, the one that holds most pays: its new requests are refused, and its
newest replies become short errors. If even those are too many, one message says that all were dropped.
"""

from collections import deque
from collections.abc import Collection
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
_BURST = 4
_FULL = Unsent.FULL


@dataclass(slots=True)
class _Reply:
    peer: Peer
    header: Header
    payload: Payload
    inline: bool


@dataclass
class _Held:
    moved_at: float
    bytes: int = 0
    choked: bool = False
    replies: deque[_Reply] = field(default_factory=deque)
    bulky: deque[_Reply] = field(default_factory=deque)  # those of them that an error would shorten


class Outbox:
    def __init__(self, hub: Hub, timers: Timers, events: Events, limit: int) -> None:
        self._hub = hub
        self._timers = timers
        self._events = events
        self.limit = limit
        self.held: dict[bytes, _Held] = {}
        self.bytes = 0
        self.shed = 0

    def send(self, peer: Peer, header: Header, payload: Payload, inline: bool, now: float) -> None:
        if not self.held and len(payload) <= MAX_INLINE:
            if self._hub.send(peer, header, payload, inline) is not _FULL:
                return
        elif identity(peer) not in self.held and self._pass(_Reply(peer, header, payload, inline)):
            return
        if identity(peer) not in self.held:
            self._timers.set(self, now + _SOON, self._retry)
        if self.bytes > _BURST * self.limit:  # before the new one counts, so that any one reply can pass
            self._trim(self.held.values(), _BURST * self.limit)
        self._hold(self.held.setdefault(identity(peer), _Held(now)), _Reply(peer, header, payload, inline))

    def is_gone(self, peer: Peer, inline: bool) -> bool:
        """Only a send can tell."""
        return self._hub.send(peer, {"v": VERSION, "id": None, "probe": True}, NIL, inline) is Unsent.GONE

    def is_choked(self, peer: Peer) -> bool:
        held = self.held.get(identity(peer))
        return held is not None and held.choked

    def refusal(self, outcome: Outcome) -> Header:
        message = f"this client is not reading its replies, and MAXREPLYBYTES={self.limit} is used up"
        return {"ok": False, "code": Code.TPELIMIT, "outcome": outcome, "message": message}

    def flush(self, now: float) -> float:
        """Returns how soon to try again."""
        for name, held in list(self.held.items()):
            while held.replies and self._pass(held.replies[0]):
                reply = held.replies.popleft()
                if held.bulky and held.bulky[0] is reply:
                    held.bulky.popleft()
                self._charge(held, -_OVERHEAD - len(reply.payload))
                held.moved_at = now
            if not held.replies:
                del self.held[name]
        stalled = [held for held in self.held.values() if now - held.moved_at >= _STALLED]
        self._trim(stalled, self.limit)
        return _SOON if len(stalled) < len(self.held) else _LATER

    def _retry(self, _: object, now: float) -> None:
        pause = self.flush(now)
        if self.held:
            self._timers.set(self, now + pause, self._retry)

    def _pass(self, reply: _Reply) -> bool:
        """A client that has gone counts as served."""
        if len(reply.payload) > MAX_INLINE and self._hub.unsent(identity(reply.peer)) >= _IN_TRANSIT:
            return False
        return self._hub.send(reply.peer, reply.header, reply.payload, reply.inline) is not _FULL

    def _hold(self, held: _Held, reply: _Reply) -> None:
        held.replies.append(reply)
        if len(reply.payload) > _OVERHEAD:
            held.bulky.append(reply)
        self._charge(held, _OVERHEAD + len(reply.payload))

    def _charge(self, held: _Held, size: int) -> None:
        held.bytes += size
        self.bytes += size

    def _trim(self, clients: Collection[_Held], limit: int) -> None:
        while sum(held.bytes for held in clients) > limit:
            held = max(clients, key=lambda held: held.bytes)
            if held.bulky:
                reply, dropped = held.bulky.pop(), 1
                self._charge(held, len(NIL) - len(reply.payload))
                reply.header = {"v": VERSION, "id": reply.header["id"], **self.refusal(Outcome.FAILED)}
                reply.payload = NIL
            elif len(held.replies) > 1:
                last, dropped = held.replies[-1], len(held.replies)
                held.replies.clear()
                self._charge(held, -held.bytes)
                header = {"v": VERSION, "id": None, "dropped": True, **self.refusal(Outcome.UNKNOWN)}
                self._hold(held, _Reply(last.peer, header, NIL, last.inline))
            else:
                return
            held.choked = True
            self.shed += dropped
            message = (
                f"a client is not reading, and MAXREPLYBYTES={self.limit} is used up: replies were dropped"
            )
            self._events.log("warning", "reply_shed", message)
