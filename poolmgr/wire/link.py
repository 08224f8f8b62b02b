"""A client's or a server's end of the transport."""

import functools
import os
import sys
import time
import weakref

import zmq

from poolmgr.wire.frames import EVENTS, MORE, NOBLOCK, READABLE, header_packer, option, recv, send
from poolmgr.wire.keys import Keys
from poolmgr.wire.messages import MAX_INLINE, NIL, Header, Payload, decode_header
from poolmgr.wire.waiting import Waiter

_LINGER_MS = 2000
_KEEPALIVE_S = 5
# With reconnection switched off, or with IMMEDIATE, libzmq discards unread replies when the peer goes.
_NEVER_MS = 2**30 - 1
_NEWS = (
    zmq.EVENT_HANDSHAKE_SUCCEEDED
    | zmq.EVENT_HANDSHAKE_FAILED_AUTH
    | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
    | zmq.EVENT_DISCONNECTED
)


class Rejected(Exception):
    """The text completes "the domain ..."."""


@functools.cache
def _context(pid: int) -> "zmq.Context[zmq.Socket[bytes]]":
    """One for each process: a forked child must leave its parent's alone."""
    context = zmq.Context()
    context.set(zmq.MAX_SOCKETS, context.get(zmq.SOCKET_LIMIT))
    return context


class Link:
    """A connection to the supervisor, for one thread at a time."""

    def __init__(self, address: str) -> None:
        socket = self._socket = _context(os.getpid()).socket(zmq.DEALER)
        self._pack = header_packer()
        socket.sndhwm = socket.rcvhwm = 0
        socket.linger = _LINGER_MS
        socket.ipv6 = "[" in address
        # Edge-triggered: it says nothing until `readable` has been false.
        self.fd = option(socket, zmq.FD)

    def readable(self) -> int:
        return option(self._socket, EVENTS) & READABLE

    def send(self, header: Header, payload: Payload | None = None) -> None:
        if payload is not None and len(payload) > MAX_INLINE:
            send(self._socket, self._pack(header), NOBLOCK | MORE)
            send(self._socket, payload, NOBLOCK, False)
        else:
            if payload is not None:
                header["data"] = payload
            send(self._socket, self._pack(header), NOBLOCK)

    def receive(self) -> tuple[Header, Payload]:
        """The next message, waiting for it if need be."""
        header = decode_header(recv(self._socket))
        payload = header.get("data")
        if payload is None:
            return header, recv(self._socket, 0, False).buffer if self._socket.rcvmore else NIL
        return header, payload


class ServerLink(Link):
    """It reconnects to the next supervisor by itself."""

    def __init__(self, address: str, identity: str) -> None:
        super().__init__(address)
        self._socket.routing_id = identity.encode()
        self._socket.connect(address)

    def close(self) -> None:
        self._socket.close()


class ClientLink(Link):
    """It never reconnects, since that would deliver requests that their callers had given up on."""

    def __init__(self, address: str, keys: tuple[Keys, Keys] | None) -> None:
        """`keys` are the client's own, and the domain's."""
        super().__init__(address)
        socket = self._socket
        socket.reconnect_ivl = _NEVER_MS
        socket.tcp_keepalive = 1
        socket.tcp_keepalive_idle = socket.tcp_keepalive_intvl = _KEEPALIVE_S
        socket.tcp_keepalive_cnt = 3
        self.local = address.startswith("ipc://")  # both ends read one monotonic clock
        self._keyed = keys is not None and not self.local
        if keys is not None and self._keyed:
            own, domain = keys
            socket.curve_publickey, socket.curve_secretkey = own.public, own.secret or b""
            socket.curve_serverkey = domain.public
        self._monitor = socket.get_monitor_socket(_NEWS, f"inproc://{os.urandom(8).hex()}")
        self.close = weakref.finalize(self, _close, os.getpid(), socket, self._monitor)
        self.fds = self.fd, option(self._monitor, zmq.FD)
        socket.connect(address)

    def connected(self, until: float) -> bool:
        """Waits for the handshake, and closes the link if it fails. Raises Rejected if keys are to blame."""
        waiter, news = Waiter(self.fds[1]), None
        while not self.lost() and time.monotonic() < until:
            waiter.wait(until - time.monotonic())
        if self.lost():
            news = int.from_bytes(self._monitor.recv_multipart()[0][:2], sys.byteorder)
        if news == zmq.EVENT_HANDSHAKE_SUCCEEDED:
            return True
        self.close()
        if news == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
            raise Rejected("does not know this client's key: add its .key file to the CURVECLIENTS folder")
        if news is not None and not self.local:
            remedy = "check server_key" if self._keyed else "if it uses CURVE, give key and server_key"
            raise Rejected(f"broke off the handshake: {remedy}")
        return False

    def lost(self) -> int:
        """Whatever the supervisor sent before it went is `readable` by the time this is true."""
        return option(self._monitor, EVENTS) & READABLE


def _close(pid: int, socket: "zmq.Socket[bytes]", monitor: "zmq.Socket[bytes]") -> None:
    if pid == os.getpid() and not socket.closed:
        lost = option(monitor, EVENTS) & READABLE
        socket.disable_monitor()  # first, or libzmq's thread could wait for ever to report to it
        monitor.close(0)
        socket.close(0 if lost else None)
