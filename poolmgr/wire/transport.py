"""The interface of a transport: a hub in the supervisor, and a link to it in each client and server."""

import select
import socket
from collections.abc import Callable, Sized
from typing import NamedTuple, Protocol

from poolmgr.wire.codec import Header, Malformed, Payload

# A peer's name, and after it any envelope that a REQ socket or a proxy has added.
Peer = bytes | tuple[bytes, ...]
Message = tuple[Header, Payload]
Bind = Callable[[str], socket.socket]

BUFFERED = 256  # messages that a hub holds for one peer
# Once a message has come, a hub reads messages for MAX_READ_TIME seconds, or until none comes for
# IDLE_TIMEOUT. The rest of the main loop then costs a busy domain little, and waits at most for their sum.
# An IDLE_TIMEOUT shorter than the kernel's tick would make every wait reprogram a hardware timer.
MAX_READ_TIME, IDLE_TIMEOUT = 0.005, 0.005
LINGER = 2.0  # seconds for the last messages to leave a socket that is being closed
KEEPALIVE_LIMIT = 20  # seconds of silence after which a TCP peer counts as gone


def identity(peer: Peer) -> bytes:
    """Return a peer's name without its envelope."""
    return peer if isinstance(peer, bytes) else peer[0]


class Unsent(NamedTuple):
    """The replies that a transport still holds for a peer."""

    bytes: int
    progress: object  # changes whenever the peer reads


NOTHING_UNSENT = Unsent(0, None)


class Rejected(Exception):
    """The domain refused a client's handshake. The message continues a sentence that starts "the domain"."""


class Hub(Protocol):
    """The supervisor's end of a transport. The supervisor sets the four attributes."""

    handle: Callable[[Peer, Header, Payload, float], None]  # the float is the time of arrival
    reject: Callable[[Peer, Malformed], None]
    on_unsent: Callable[[bytes], object]  # called with the name of a peer whose replies may be held up
    is_hurried: Sized  # while this is not empty, `pump` does not linger

    def listen_locally(self, path: str, listener: socket.socket, bind: Bind) -> list[str]:
        """Accept the domain's own peers at a Unix socket, and return the paths of the hub's socket files.

        `bind` gives a listener at any other path that the hub needs.
        """

    def pump(self, seconds: float, linger: bool = True) -> bool:
        """Wait up to `seconds` for messages, and handle them. Return True if the main loop has other work.

        If it has, or if the time is up, the messages that had already arrived have been handled, up to the
        size of one batch. Without `linger`, it does not wait for more messages after the first.
        """

    def send(self, peer: Peer, header: Header, payload: Payload, inline: bool) -> bool:
        """Send to a server without waiting. Return False if it has gone.

        `inline` says that the peer accepts a small payload inside the header. This raises BlockingIOError if
        too many messages wait for the server.
        """

    def reply(self, peer: Peer, header: Header, payload: Payload, inline: bool) -> bool:
        """Send to a client, and count the bytes until they leave. Return False if too many wait for it.

        A reply to a client that has gone is discarded.
        """

    def unsent(self, name: bytes) -> Unsent: ...

    def is_connected(self, peer: Peer, inline: bool) -> bool: ...

    def has_peer(self, peer: Peer) -> bool:
        """Return whether a peer was connected at the last `housekeep`. This sends it nothing."""

    def disconnect(self, name: bytes) -> None:
        """Close a peer's connection, and free what is held for it."""

    def housekeep(self) -> None:
        """Do the periodic checks. Call this once a second, and before a shutdown waits for replies."""

    def close(self) -> None:
        """Close every socket, after a short wait for the last replies to leave."""


class ServerLink(Protocol):
    """A server's end of a transport. It reconnects to the next supervisor by itself."""

    fd: int  # signals a new message, but only after `readable` has returned false

    def readable(self) -> bool: ...

    def receive(self) -> Message:
        """Return the next message, waiting for it if necessary."""

    def send(self, header: Header, payload: Payload) -> None:
        """Send a message. May raise ConnectionError if the supervisor has gone; the next one will ping."""

    def close(self) -> None: ...


class ClientLink(Protocol):
    """A client's end of a transport, for one thread at a time.

    It never reconnects, since that would deliver requests that their callers have given up on.
    """

    local: bool  # both ends read one monotonic clock
    buffered: bool  # a thread does its I/O, so `send` does not notice that the link is lost
    # These signal a message or a loss after `readable` has returned false. A `send` can clear the signal.
    fds: tuple[int, ...]

    @property
    def close(self) -> Callable[[], object]: ...

    @property
    def readable(self) -> Callable[[], object]:
        """A function that says whether a message may have arrived, or the link may be lost."""

    def recv_nowait(self) -> Message | None:
        """Return a message if one has arrived. After a lost link's last message, raises ConnectionError."""

    def send(self, header: Header, payload: Payload) -> None:
        """Send without waiting. Raises OSError if the link is lost, and the message then has no effect."""

    @property
    def unwritten(self) -> object:
        """True while sent data waits for room in the socket. Call `write` when `fds[0]` is writable."""

    def write(self) -> None:
        """Write as much of the waiting data as the socket has room for."""


class NewClientLink(ClientLink, Protocol):
    def connected(self, until: float) -> bool:
        """Wait for the handshake, and close the link if it fails. Raises Rejected for a wrong key."""


_MAX_WAIT = 3600.0  # poll's timeout is a 32-bit count of milliseconds


class Waiter:
    """Waits on descriptors with `select.poll`, which gevent patches so that other greenlets can run."""

    def __init__(self, *fds: int, events: int = select.POLLIN) -> None:
        self._poller = select.poll()
        for fd in fds:
            self._poller.register(fd, events)

    def wait(self, seconds: float) -> object:
        return self._poller.poll(1000 * (_MAX_WAIT if seconds > _MAX_WAIT else seconds if seconds > 0 else 0))
