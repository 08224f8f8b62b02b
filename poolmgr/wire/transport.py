"""What a transport is: a hub in the supervisor, and a link to it in each client and server.

Waiting on a link's descriptor in a way that gevent can take over.
"""

import select
import socket
from collections.abc import Callable
from typing import NamedTuple, Protocol

from poolmgr.wire.codec import Header, Malformed, Payload

# A peer's name, and after it any envelope that a REQ socket or a proxy has added.
Peer = bytes | tuple[bytes, ...]
Message = tuple[Header, Payload]

BUFFERED = 256  # messages that a hub holds for one peer
# Once a message has come, a hub keeps to messages for SPURT seconds, or until none comes for LULL.
# So the rest of the loop costs a busy domain next to nothing, and waits for their sum at most.
# A LULL shorter than the kernel's tick would have every wait reprogram a hardware timer.
MAX_READ_TIME, IDLE_TIMEOUT = 0.005, 0.005
LINGER = 2.0  # seconds for the last messages to leave a socket that is being closed
KEEPALIVE_LIMIT = 20  # seconds of silence after which a TCP peer counts as gone


def identity(peer: Peer) -> bytes:
    return peer if isinstance(peer, bytes) else peer[0]


class Unsent(NamedTuple):
    """What a transport still holds for a peer."""

    bytes: int
    progress: object  # changes whenever the peer reads


NOTHING_UNSENT = Unsent(0, None)


class Rejected(Exception):
    """The text completes "the domain ..."."""


class Hub(Protocol):
    handle: Callable[[Peer, Header, Payload, float], None]  # the last is the time
    reject: Callable[[Peer, Malformed], None]
    on_unsent: Callable[[bytes], None]  # is told the name of a peer for which replies may be held

    def listen_locally(self, path: str, listener: socket.socket) -> list[str]:
        """Accept the domain's own peers at a Unix socket. Returns the files that now lead to the hub."""

    def pump(self, seconds: float) -> bool:
        """Wait that long for messages, and pass on a spurt of them. True if the rest of the loop has work.

        If so, or if the time was up, what had arrived before has been passed on, or a fair batch of it.
        """

    def send(self, peer: Peer, header: Header, payload: Payload, inline: bool) -> bool:
        """Send to a server, without waiting. False if it has gone, or too many messages wait for it.

        `inline` is for a peer that accepts a small payload inside the header.
        """

    def reply(self, peer: Peer, header: Header, payload: Payload, inline: bool) -> bool:
        """Send to a client, and count the bytes until they leave. False if too many messages wait for it.

        A reply to a client that has gone is discarded.
        """

    def reply_together(self, peer: Peer, messages: list[Message]) -> bool:
        """Send small replies in one write. False if that cannot be done: then none has been sent."""

    def unsent(self, name: bytes) -> Unsent: ...

    def is_connected(self, peer: Peer, inline: bool) -> bool: ...

    def disconnect(self, name: bytes) -> None:
        """Close a peer's connection, and free what is held for it."""

    def housekeep(self) -> None:
        """To be called once a second, and before a shutdown waits for replies to leave."""

    def close(self) -> None:
        """Waits a moment for the last replies to leave."""


class ServerLink(Protocol):
    """It reconnects to the next supervisor by itself."""

    fd: int  # signals a message once `readable` has been false

    def readable(self) -> bool: ...

    def receive(self) -> Message:
        """The next message, waiting for it if need be."""

    def send(self, header: Header, payload: Payload) -> None:
        """May raise ConnectionError if the supervisor has gone. The next one will ask how things stand."""

    def close(self) -> None: ...


class ClientLink(Protocol):
    """For one thread at a time. It never reconnects: that would deliver requests that were given up on."""

    local: bool  # both ends read one monotonic clock
    buffered: bool  # a thread does its I/O, so `send` does not notice that the link is lost
    fds: tuple[int, ...]  # they signal news once `readable` has been false, until a `send` overlaps a reply

    @property
    def close(self) -> Callable[[], object]: ...

    def connected(self, until: float) -> bool:
        """Waits for the handshake, and closes the link if it fails. Raises Rejected if keys are to blame."""

    @property
    def readable(self) -> Callable[[], object]:
        """Says whether there may be a message to take, or the link may be lost."""

    def take(self) -> Message | None:
        """Never waits. Raises ConnectionError once the link is lost and all that came has been taken."""

    def send(self, header: Header, payload: Payload) -> None:
        """Never waits. Raises OSError if the link is lost. The message then has no effect."""

    @property
    def unwritten(self) -> object:
        """True while the socket has had no room for all that was sent. Wait until `fds[0]` is writable."""

    def write(self) -> None:
        """Write as much of what is unwritten as the socket has room for."""


_LONGEST = 3600.0  # poll's timeout is a 32-bit count of milliseconds


class Waiter:
    def __init__(self, *fds: int, events: int = select.POLLIN) -> None:
        self._poller = select.poll()
        for fd in fds:
            self._poller.register(fd, events)

    def wait(self, seconds: float) -> object:
        return self._poller.poll(1000 * (_LONGEST if seconds > _LONGEST else seconds if seconds > 0 else 0))
