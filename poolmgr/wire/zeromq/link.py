"""A client's or a server's end of the ZeroMQ transport: a DEALER socket."""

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
_MONITORED_EVENTS = (
    zmq.EVENT_HANDSHAKE_SUCCEEDED
    | zmq.EVENT_HANDSHAKE_FAILED_AUTH
    | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
    | zmq.EVENT_DISCONNECTED
)


@functools.cache
def _context(pid: int) -> "zmq.Context[zmq.Socket[bytes]]":
    """Return this process's context. A forked child must not use its parent's."""
    context = zmq.Context()
    context.set(zmq.MAX_SOCKETS, context.get(zmq.SOCKET_LIMIT))
    return context


class _ZmqLink:
    """A DEALER socket. A message from the supervisor has its payload in the header or in the next frame."""

    _copies = True  # or libzmq's thread could be reading Python's memory while the process exits

    def __init__(self, context: "zmq.Context[zmq.Socket[bytes]]", address: str) -> None:
        socket = self._socket = context.socket(zmq.DEALER)
        self._pack = header_packer()
        socket.sndhwm = socket.rcvhwm = 0
        socket.linger = int(LINGER * 1000)
        socket.ipv6 = "[" in address
        self.fd = socket.fileno()

    def send(self, header: Header, payload: Payload) -> None:
        try:
            if len(payload) > MAX_INLINE:
                send(self._socket, self._pack(header), MORE)
                send(self._socket, payload, NOBLOCK, self._copies)
            else:
                header["data"] = payload
                send(self._socket, self._pack(header), NOBLOCK)
        except zmq.Again:  # its buffer has no limit, so libzmq has dropped the connection
            raise ConnectionResetError from None


class ZmqServerLink(_ZmqLink):
    _copies = False  # a server closes its link, and so ends that thread, before it exits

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
        """Destroy this link's own context, which waits for the last reply to leave."""
        self._socket.context.destroy()


class ZmqClientLink(_ZmqLink):
    buffered = True
    unwritten = False

    def __init__(self, address: str, keys: tuple[Keys, Keys] | None) -> None:
        """`keys` holds the client's own keys, and then the domain's."""
        super().__init__(_context(os.getpid()), address)
        socket = self._socket
        socket.reconnect_ivl = _NEVER_MS
        keep_alive(socket)
        socket.tcp_maxrt = 1000 * KEEPALIVE_LIMIT  # the same limit, while data is unacknowledged
        self.local = address.startswith("ipc://")
        self._uses_curve = keys is not None and not self.local
        if keys is not None and self._uses_curve:
            own, domain = keys
            socket.curve_publickey, socket.curve_secretkey = own.public, own.secret or b""
            socket.curve_serverkey = domain.public
        self._monitor = socket.get_monitor_socket(_MONITORED_EVENTS, f"inproc://{os.urandom(8).hex()}")
        self.close = weakref.finalize(self, _close, os.getpid(), socket, self._monitor)
        self.fds: tuple[int, ...] = self.fd, self._monitor.fileno()
        self._poll_items: list[tuple[object, int]] = [(socket, READABLE), (self.fds[1], READABLE)]
        self.readable: Callable[[], object] = functools.partial(poll, self._poll_items, 0)
        socket.connect(address)

    def connected(self, until: float) -> bool:
        waiter, event = Waiter(self.fds[1]), None
        while not self._monitor.poll(0) and time.monotonic() < until:
            waiter.wait(until - time.monotonic())
        if self._monitor.poll(0):
            event = int.from_bytes(self._monitor.recv_multipart()[0][:2], sys.byteorder)
        if event == zmq.EVENT_HANDSHAKE_SUCCEEDED and not self._monitor.poll(0):  # the poll arms its fd
            return True
        self.close()
        if event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
            raise Rejected("does not know this client's key: add its .key file to the CURVECLIENTS folder")
        if event not in (None, zmq.EVENT_HANDSHAKE_SUCCEEDED) and not self.local:
            remedy = "check server_key" if self._uses_curve else "if it uses CURVE, give key and server_key"
            raise Rejected(f"broke off the handshake: {remedy}")
        return False

    def write(self) -> None:
        """libzmq's thread does all the writing."""

    def recv_nowait(self) -> Message | None:
        try:
            header = unpackb(recv(self._socket, NOBLOCK))
        except zmq.Again:
            if not self._monitor.poll(0):
                return None
            self._poll_items[1] = self._monitor, READABLE  # the poll has cleared its descriptor's signal
            if self._socket.poll(0):  # all that the supervisor sent is readable before its loss is reported
                return self.recv_nowait()
            raise ConnectionResetError from None
        return header, header["data"] if "data" in header else recv(self._socket, 0, False).buffer


def _close(pid: int, socket: "zmq.Socket[bytes]", monitor: "zmq.Socket[bytes]") -> None:
    if pid == os.getpid() and not socket.closed:
        lost = monitor.poll(0)
        socket.disable_monitor()  # otherwise libzmq's thread could block on the closed monitor
        monitor.close(0)
        socket.close(0 if lost else None)
