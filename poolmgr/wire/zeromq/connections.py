"""Finds out how much data waits for a ZeroMQ peer, and whether the peer is reading it.

libzmq neither reports the bytes that it holds nor lets a program close one connection. So the hub asks libzmq
to report when a message has left, once for every TRACK_EVERY bytes. It also learns each connection's
descriptor, through which the kernel shows progress and can end the connection.
"""

import contextlib
import fcntl
import os
import socket
import struct
import termios
from collections import deque
from collections.abc import Iterator

import zmq

from poolmgr.wire.transport import KEEPALIVE_LIMIT, NOTHING_UNSENT, Unsent

TRACK_EVERY = 2**16

# These are the fields of Linux's tcp_info: retransmits, probes, last_ack_recv (ms) and bytes_acked.
_TCP_INFO = struct.Struct("2xBB52xI60xQ")


class PeerSocket:
    __slots__ = ("_fd", "_inode", "_left", "_tracked", "_tracked_bytes", "untracked")

    def __init__(self, fd: int) -> None:
        self.untracked = 0  # bytes of replies since the last tracked one
        self._tracked: deque[tuple[zmq.MessageTracker, int]] = deque()
        self._tracked_bytes = 0
        self._left = 0  # tracked messages that have left
        self._fd = fd
        self._inode = _inode(fd)

    def track(self, tracker: zmq.MessageTracker) -> None:
        """Track a message. Once it has left, so have all the bytes that were sent before it."""
        self._tracked.append((tracker, self.untracked))
        self._tracked_bytes += self.untracked
        self.untracked = 0

    @property
    def may_hold_bytes(self) -> bool:
        return bool(self.untracked or self._tracked)

    def is_open(self) -> bool:
        """Compare inodes, since libzmq may have closed the descriptor and its number may have been reused."""
        return self._inode is not None and _inode(self._fd) == self._inode

    def unsent(self) -> Unsent:
        """Count the kernel's bytes as well, since a ZeroMQ peer may discard them if the socket closes."""
        while self._tracked and self._tracked[0][0].done:
            self._tracked_bytes -= self._tracked.popleft()[1]
            self._left += 1
        queued = acknowledged = 0
        with contextlib.suppress(OSError), self._socket() as connection:
            (queued,) = struct.unpack("i", fcntl.ioctl(connection, termios.TIOCOUTQ, bytes(4)))
            acknowledged = _tcp_info(connection)[3]
        if not self._tracked and not queued:
            self.untracked = 0
            return NOTHING_UNSENT
        return Unsent(max(1, self._tracked_bytes + self.untracked), (self._left, queued, acknowledged))

    def has_vanished(self) -> bool:
        """Return whether a TCP peer has stopped acknowledging data. Keepalives are not sent in that state.

        TCP_USER_TIMEOUT would notice this too, but would also drop a live peer that only reads late.
        """
        with contextlib.suppress(OSError), self._socket() as connection:
            retransmits, probes, silence_ms, _ = _tcp_info(connection)
            return retransmits + probes >= 2 and silence_ms >= 1000 * KEEPALIVE_LIMIT
        return False

    def disconnect(self) -> None:
        """Reset the connection. libzmq then frees what it held for the peer."""
        with contextlib.suppress(OSError), self._socket() as connection:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            connection.shutdown(socket.SHUT_RDWR)

    @contextlib.contextmanager
    def _socket(self) -> Iterator[socket.socket]:
        if not self.is_open():
            raise ConnectionResetError
        connection = socket.socket(fileno=self._fd)
        try:
            yield connection
        finally:
            connection.detach()


def _inode(fd: int) -> int | None:
    try:
        return os.fstat(fd).st_ino
    except OSError:
        return None


def _tcp_info(connection: socket.socket) -> tuple[int, ...]:
    if connection.family == socket.AF_UNIX:
        return 0, 0, 0, 0
    return _TCP_INFO.unpack(connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size))
