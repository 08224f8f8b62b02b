"""The other machines' bridges, and the calls that are on their way between them and this one.

- Each process of a bridge has a random id, and a subject of its own. Nothing meant for one reaches the next.
- A bridge opens a channel for its calls to another. Once that has broken, it opens one with a higher number.
  The other end never goes back to a lower one, so no call arrives twice.
- A call is said not to have begun only if its last frame never left, or if the other machine says so.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from poolmgr.bridge.channel import KEEPALIVE, Broken, Channel, Frame
from poolmgr.wire.codec import Header, Malformed, Payload
from poolmgr.wire.machines import FORGET, SILENCE, MachineState, read_advert

EVERYONE = "all"
_IDLE = 2 * SILENCE  # seconds without calls, after which a channel is closed
_HOLD = 1.0  # seconds for which calls wait for NATS to come back


class Local(Protocol):
    """This machine's side. A call of another machine is known by `(channel, its number for the call)`."""

    def note_machine(self, name: str, state: MachineState, advert: Header | None) -> None: ...

    def note_answer(self, attempt: int, header: Header, payload: Payload) -> bool:
        """Take a message about a call of this machine. Return whether it is the last."""

    def note_returned(self, attempt: int, message: str, *, may_have_begun: bool) -> None: ...

    def note_request(self, channel: "Incoming", header: Header, payload: Payload) -> None:
        """Take a call of another machine, or a message about one."""

    def note_closed(self, channel: "Incoming") -> None:
        """Nobody waits for the calls of this channel any more."""

    def note_signal(self, name: str, header: Header) -> None: ...


class Outgoing(Channel):
    def __init__(self, number: int, now: float) -> None:
        super().__init__(now)
        self.number, self.used_at = number, now
        self.calls: set[int] = set()


class Incoming(Channel):
    def __init__(self, peer: "Peer", number: int, now: float) -> None:
        super().__init__(now)
        self.peer, self.number = peer, number
        self.calls: dict[int, Any] = {}  # `Local` keeps this


@dataclass(eq=False)
class Peer:
    id: str
    name: str = ""  # empty until its first heartbeat
    heard_at: float = 0.0
    state: MachineState = MachineState.LOST
    began: float = 0.0  # when it was first heard
    outgoing: Outgoing | None = None
    incoming: Incoming | None = None
    last_incoming: int = 0  # the highest number that a channel from it has had
    advert: Header = field(default_factory=dict)


class Peers:
    def __init__(
        self, id: str, name: str, local: Local, publish: Callable[[str, Header], None], now: float
    ) -> None:
        """`publish` takes a bridge's id or EVERYONE. It is called only while `max_piece` is set."""
        self._id, self._name = id, name
        self._local = local
        self._publish = publish
        self._peers: dict[str, Peer] = {}
        self._by_call: dict[int, Peer] = {}
        self._channels = 0
        self._spoke_at = self._down_since = now
        self._advert: Header | None = None
        self._is_leaving = False
        self.max_piece = 0  # the bytes of payload that a frame may have; 0 while NATS is not connected

    @property
    def is_idle(self) -> bool:
        channels = [it for peer in self._peers.values() for it in (peer.outgoing, peer.incoming) if it]
        return not any(channel.calls or channel.unsent() for channel in channels)

    def note_connection(self, max_piece: int, now: float) -> None:
        self.max_piece, self._down_since = max_piece, now
        if max_piece:
            self._heartbeat(now, ask=True)
            self.tick(now)

    def advertise(self, advert: Header, now: float) -> None:
        self._advert = advert
        self._heartbeat(now)

    def leave(self, now: float) -> None:
        self._is_leaving = True
        self._heartbeat(now)

    def repeat_machines(self) -> None:
        """Tell a new supervisor of every machine."""
        for name in sorted({peer.name for peer in self._peers.values() if peer.name}):
            self._report(name)

    def signal(self, name: str, fields: Header) -> None:
        """Send a hint, which may be lost."""
        if self.max_piece and (peer := self._reachable(name)):
            self._publish(peer.id, {"from": self._id, "kind": "signal", **fields})

    def call(self, name: str, attempt: int, header: Header, payload: Payload, now: float) -> None:
        peer = self._reachable(name)
        if peer is None or not (self.max_piece or now < self._down_since + _HOLD):
            self._local.note_returned(attempt, f"machine {name} cannot be reached", may_have_begun=False)
            return
        if peer.outgoing is None:
            self._channels += 1
            peer.outgoing = Outgoing(self._channels, now)
        peer.outgoing.calls.add(attempt)
        self._by_call[attempt] = peer
        self.send(attempt, header, payload, now)

    def send(self, attempt: int, header: Header, payload: Payload, now: float) -> None:
        """Send a message about a call of this machine, unless that has ended."""
        if (peer := self._by_call.get(attempt)) and peer.outgoing:
            peer.outgoing.used_at = now
            peer.outgoing.send(header | {"id": attempt}, payload, now)
            self._flush(peer, peer.outgoing, now)

    def answer(self, channel: Incoming, header: Header, payload: Payload, now: float) -> None:
        if channel.peer.incoming is channel:
            channel.send(header, payload, now)
            self._flush(channel.peer, channel, now)

    def receive(self, message: Any, now: float) -> None:
        """Take what has come from NATS. Raises Malformed, or the like, if it makes no sense."""
        sender, kind = message["from"], message["kind"]
        if type(sender) is not str or not sender.isalnum() or len(sender) > 64:
            raise Malformed("a bridge's id must be letters and digits")
        peer = self._peers.get(sender) or self._peers.setdefault(
            sender, Peer(sender, heard_at=now, began=now)
        )
        if kind == "heartbeat":
            self._note_heartbeat(peer, message, now)
        elif kind == "signal" and peer.name:
            self._local.note_signal(peer.name, message)
        elif kind == "request":
            self._note_request(peer, int(message["channel"]), Frame(*message["frame"][:4]), now)
        elif kind == "answer":
            self._note_answer(peer, int(message["channel"]), Frame(*message["frame"][:4]), now)
        elif kind == "reset" and peer.outgoing and peer.outgoing.number == message["channel"]:
            self._close_outgoing(peer, f"a message to or from machine {peer.name} was lost")
        elif kind == "close" and peer.incoming and peer.incoming.number == message["channel"]:
            self._close_incoming(peer)

    def tick(self, now: float) -> None:
        """Call this every tenth of a second."""
        if now >= self._spoke_at + 1.5 * KEEPALIVE:  # the supervisor is slow, or is being replaced
            self._heartbeat(now)
        is_cut_off = not self.max_piece and now >= self._down_since + _HOLD
        for peer in list(self._peers.values()):
            is_silent = now >= peer.heard_at + SILENCE or is_cut_off
            if peer.state is MachineState.UP and is_silent:
                peer.state = MachineState.LOST
                self._report(peer.name)
            if outgoing := peer.outgoing:
                is_idle = not outgoing.calls and now >= outgoing.used_at + _IDLE
                if is_silent or is_idle or now >= outgoing.heard_at + SILENCE:
                    self._close_outgoing(peer, f"machine {peer.name} was lost with the call in flight")
                else:
                    self._flush(peer, outgoing, now)
            if incoming := peer.incoming:
                if now >= incoming.heard_at + SILENCE:
                    self._close_incoming(peer)
                else:
                    self._flush(peer, incoming, now)
            if now >= peer.heard_at + FORGET:
                del self._peers[peer.id]

    def _heartbeat(self, now: float, *, ask: bool = False) -> None:
        """With `ask`, every other bridge answers with its own at once."""
        self._spoke_at = now
        if self.max_piece:
            state = {"advert": self._advert, "leaving": self._is_leaving, "ask": ask}
            self._publish(EVERYONE, {"from": self._id, "kind": "heartbeat", "name": self._name, **state})

    def _note_heartbeat(self, peer: Peer, message: Header, now: float) -> None:
        if message["ask"]:
            self._heartbeat(now)
        name, advert = message["name"], message["advert"]
        if type(name) is not str or not name.isprintable() or not 0 < len(name) <= 64:
            raise Malformed("a machine's name must be short text")
        if advert is not None and name != self._name:
            peer.advert = read_advert(advert)._asdict()
            peer.name, peer.heard_at = name, now
            if peer.state is not MachineState.LEFT:
                peer.state = MachineState.LEFT if message["leaving"] else MachineState.UP
            self._report(name)

    def _reachable(self, name: str) -> Peer | None:
        """A machine has two bridges while one replaces the other."""
        up = (peer for peer in self._peers.values() if peer.name == name and peer.state is MachineState.UP)
        return max(up, key=lambda peer: peer.began, default=None)

    def _report(self, name: str) -> None:
        known = (peer for peer in self._peers.values() if peer.name == name)
        peer = self._reachable(name) or max(known, key=lambda peer: peer.began)
        self._local.note_machine(name, peer.state, peer.advert)

    def _note_request(self, peer: Peer, number: int, frame: Frame, now: float) -> None:
        if number > peer.last_incoming:
            self._close_incoming(peer)
            peer.last_incoming, peer.incoming = number, Incoming(peer, number, now)
        if (channel := peer.incoming) is None or channel.number != number:
            self._tell(peer, "reset", number)
            return
        try:
            message = channel.receive(frame, now)
        except Broken:
            self._close_incoming(peer)
            return
        peer.heard_at = max(
            peer.heard_at, now - FORGET / 2
        )  # it is remembered, but only a heartbeat makes it up
        if message:
            self._local.note_request(channel, *message)
        self._flush(peer, channel, now)

    def _note_answer(self, peer: Peer, number: int, frame: Frame, now: float) -> None:
        if (channel := peer.outgoing) is None or channel.number != number:
            return
        try:
            message = channel.receive(frame, now)
        except Broken:
            self._close_outgoing(peer, f"a message from machine {peer.name} was lost")
            return
        if peer.state is MachineState.LEFT:  # it sends no more heartbeats, but finishes its calls
            peer.heard_at = now
        if (
            message
            and (attempt := message[0]["id"]) in channel.calls
            and self._local.note_answer(attempt, *message)
        ):
            channel.calls.remove(attempt)
            del self._by_call[attempt]
        self._flush(peer, channel, now)

    def _flush(self, peer: Peer, channel: Outgoing | Incoming, now: float) -> None:
        kind = "request" if channel is peer.outgoing else "answer"
        for frame in channel.frames(self.max_piece, now) if self.max_piece else ():
            self._publish(
                peer.id, {"from": self._id, "kind": kind, "channel": channel.number, "frame": frame}
            )

    def _close_outgoing(self, peer: Peer, message: str) -> None:
        channel, peer.outgoing = peer.outgoing, None
        assert channel is not None
        self._tell(peer, "close", channel.number)
        unsent = {header["id"] for header in channel.unsent() if "service" in header}
        for attempt in sorted(channel.calls, reverse=True):  # each goes back to the front of its queue
            del self._by_call[attempt]
            self._local.note_returned(attempt, message, may_have_begun=attempt not in unsent)

    def _close_incoming(self, peer: Peer) -> None:
        channel, peer.incoming = peer.incoming, None
        if channel is not None:
            self._tell(peer, "reset", channel.number)
            self._local.note_closed(channel)

    def _tell(self, peer: Peer, kind: str, channel: int) -> None:
        if self.max_piece:
            self._publish(peer.id, {"from": self._id, "kind": kind, "channel": channel})
