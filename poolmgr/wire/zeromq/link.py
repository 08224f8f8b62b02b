"""A client's or a server's end: a DEALER socket."""

import functools
import os
import sys
import time
import weakref
from collections.abc import Callable

import zmq
from msgpack import unpackb

from poolmgr.wire.codec import MAX_INLINE, Header, Payload, header_packer
from poolmgr.wire.keys import Keys
from poolmgr.wire.transport import KEEPALIVE_LIMIT, LINGER, Message, Rejected, Waiter
from poolmgr.wire.zeromq.frames import MORE, NOBLOCK, READABLE, keep_alive, poll, recv, send

# With reconnection switched off, or with IMMEDIATE, libzmq discards unread replies when the peer goes.
_NEVER_MS = 2**30 - 1
_NEWS = (
    zmq.EVENT_HANDSHAKE_SUCCEEDED
    | zmq.EVENT_HANDSHAKE_FAILED_AUTH
    | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
    | zmq.EVENT_DISCONNECTED
)


@functools.cache
def _context(pid: int) -> "zmq.Context[zmq.Socket[bytes]]":
    """One for each process: a forked child must leave its parent's alone."""
    context = zmq.Context()
    context.set(zmq.MAX_SOCKETS, context.get(zmq.SOCKET_LIMIT))
    return context


class _Link:
    """Every message from the supervisor has a payload: in its header, or else in the next frame."""

    def __init__(self, context: "zmq.Context[zmq.Socket[bytes]]", address: str) -> None:
        socket = self._socket = context.socket(zmq.DEALER)
        self._pack = header_packer()
        socket.sndhwm = socket.rcvhwm = 0
        socket.linger = int(LINGER * 1000)
        socket.ipv6 = "[" in address
        self.fd = socket.fileno()

    def send(self, header: Header, payload: Payload) -> None:
        """libzmq gets a copy. Its thread could still be reading Python's memory while the process exits."""
        try:
            if len(payload) > MAX_INLINE:
                send(self._socket, self._pack(header), MORE)
                send(self._socket, payload, NOBLOCK)
            else:
                header["data"] = payload
                send(self._socket, self._pack(header), NOBLOCK)
        except zmq.Again:  # its buffer has no limit, so libzmq has given the connection up
            raise ConnectionResetError from None


class ZmqServerLink(_Link):
    def __init__(self, address: str, identity: str) -> None:
        super().__init__(zmq.Context(), address)
        self._socket.routing_id = identity.encode()
        self._socket.connect(address)

    def readable(self) -> bool:
        return bool(poll([(self._socket, READABLE)], 0))

    def receive(self) -> Message:
        header = unpackb(recv(self._socket))
        return header, header["data"] if "data" in header else recv(self._socket, 0, False).buffer

    def close(self) -> None:
        """Ending the context, which is this link's own, waits for the last reply to leave."""
        self._socket.context.destroy()


class ZmqClientLink(_Link):
    buffered = True
    unwritten = False

    def __init__(self, address: str, keys: tuple[Keys, Keys] | None) -> None:
        """`keys` are the client's own, and the domain's."""
        super().__init__(_context(os.getpid()), address)
        socket = self._socket
        socket.reconnect_ivl = _NEVER_MS
        keep_alive(socket)
        socket.tcp_maxrt = 1000 * KEEPALIVE_LIMIT  # the same limit, while data is unacknowledged
        self.local = address.startswith("ipc://")  # both ends read one monotonic clock
        self._keyed = keys is not None and not self.local
        if keys is not None and self._keyed:
            own, domain = keys
            socket.curve_publickey, socket.curve_secretkey = own.public, own.secret or b""
            socket.curve_serverkey = domain.public
        self._monitor = socket.get_monitor_socket(_NEWS, f"inproc://{os.urandom(8).hex()}")
        self.close = weakref.finalize(self, _close, os.getpid(), socket, self._monitor)
        self.fds: tuple[int, ...] = self.fd, self._monitor.fileno()
        self._news: list[tuple[object, int]] = [(socket, READABLE), (self.fds[1], READABLE)]
        self.readable: Callable[[], object] = functools.partial(poll, self._news, 0)
        socket.connect(address)

    def connected(self, until: float) -> bool:
        waiter, news = Waiter(self.fds[1]), None
        while not self._monitor.poll(0) and time.monotonic() < until:
            waiter.wait(until - time.monotonic())
        if self._monitor.poll(0):
            news = int.from_bytes(self._monitor.recv_multipart()[0][:2], sys.byteorder)
        if news == zmq.EVENT_HANDSHAKE_SUCCEEDED and not self._monitor.poll(0):  # which arms it
            return True
        self.close()
        if news == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
            raise Rejected("does not know this client's key: add its .key file to the CURVECLIENTS folder")
        if news not in (None, zmq.EVENT_HANDSHAKE_SUCCEEDED) and not self.local:
            remedy = "check server_key" if self._keyed else "if it uses CURVE, give key and server_key"
            raise Rejected(f"broke off the handshake: {remedy}")
        return False

    def write(self) -> None:
        """libzmq's thread does all the writing."""

    def take(self) -> Message | None:
        try:
            header = unpackb(recv(self._socket, NOBLOCK))
        except zmq.Again:
            if not self._monitor.poll(0):
                return None
            self._news[1] = self._monitor, READABLE  # asking has spent the signal of its descriptor
            if self._socket.poll(0):  # all that the supervisor sent is readable before its loss is reported
                return self.take()
            raise ConnectionResetError from None
        return header, header["data"] if "data" in header else recv(self._socket, 0, False).buffer


def _close(pid: int, socket: "zmq.Socket[bytes]", monitor: "zmq.Socket[bytes]") -> None:
    if pid == os.getpid() and not socket.closed:
        lost = monitor.poll(0)
        socket.disable_monitor()  # first, or libzmq's thread could wait for ever to report to it
        monitor.close(0)
        socket.close(0 if lost else None)
