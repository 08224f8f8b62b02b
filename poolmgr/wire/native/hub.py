"""The supervisor's end of the native transport. It passes the traffic of other peers to the ZeroMQ hub."""

import contextlib
import os
import select
import socket
from collections.abc import Callable, Container, Sized
from time import monotonic

from poolmgr.runtime import linux
from poolmgr.wire.addresses import near_fd_limit
from poolmgr.wire.codec import MAX_SERVER_HEADER, NIL, Header, Malformed, Payload, header_packer
from poolmgr.wire.headers import make_command
from poolmgr.wire.native.framing import CHUNK, FrameReader, FrameWriter, native_path
from poolmgr.wire.transport import BUFFERED, IDLE_TIMEOUT, MAX_READ_TIME, Bind, Peer, Unsent
from poolmgr.wire.zeromq.hub import ZmqHub

_IN, _OUT = select.POLLIN, select.POLLOUT
# These bound what one poll reads, however many peers are sending. epoll reports the others next time.
_MAX_EVENTS = 32
_MIN_CHUNK = 2**12


class _PeerConnection:
    __slots__ = ("name", "reader", "socket", "waiting_to_write", "writer")

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self.socket = connection
        self.reader = FrameReader(connection)
        self.name = b""  # empty until the peer's greeting has arrived
        self.writer = FrameWriter(connection)
        self.waiting_to_write = False


class NativeHub:
    handle: Callable[[Peer, Header, Payload, float], None]
    reject: Callable[[Peer, Malformed], None]
    on_unsent: Callable[[bytes], object]
    is_hurried: Sized = ()

    def __init__(self, other_work: int, router: ZmqHub, servers: Container[bytes]) -> None:
        """`other_work` is readable when the main loop has work. Only `servers` may choose their names."""
        self._other_work = other_work
        self._router = router
        self._router_used = True  # any use of the router may clear its descriptor's signal
        self._servers = servers
        self._pack = header_packer()
        self._poller = linux.poller()
        self._listeners: dict[int, socket.socket] = {}
        self._by_fd: dict[int, _PeerConnection] = {}
        self._by_name: dict[Peer, _PeerConnection] = {}
        for fd in (other_work, router.fd):
            self._poller.register(fd, _IN)

    def listen_locally(self, path: str, listener: socket.socket, bind: Bind) -> list[str]:
        for fd, old in list(self._listeners.items()):
            if old.getsockname() == native_path(path):
                self._poller.unregister(fd)
                self._listeners.pop(fd).close()
        native = bind(native_path(path))
        native.setblocking(False)
        self._listeners[native.fileno()] = native
        self._poller.register(native, _IN)
        return [*self._router.listen_locally(path, listener, bind), native_path(path)]

    def pump(self, seconds: float, linger: bool = True) -> bool:
        poll, by_fd, handle = self._poller.poll, self._by_fd, self.handle
        wait, until, has_other_work = max(seconds, 0.0), None, False
        self._router_used = True
        while True:
            if self._router_used and self._drain_router():
                wait = 0.0
            events = poll(wait, _MAX_EVENTS)
            now = monotonic()
            chunk = CHUNK if len(events) < 2 else max(_MIN_CHUNK, CHUNK // len(events))
            for fd, mask in events:
                connection = by_fd.get(fd)
                if connection is None:
                    has_other_work |= self._handle_other(fd)
                    continue
                if connection.waiting_to_write and mask != _IN:
                    self._write(connection)
                try:
                    messages = connection.reader.read(chunk)
                except BlockingIOError:
                    continue
                except (OSError, Malformed) as error:
                    self._drop(connection)
                    if isinstance(error, Malformed):
                        self.reject(connection.name or os.urandom(16), error)
                    continue
                if messages and not connection.name:
                    self._greet(connection, messages.pop(0)[0])
                for header, payload in messages:
                    handle(connection.name, header, payload, now)
            if until is None:
                wait, until = IDLE_TIMEOUT, now + min(MAX_READ_TIME, seconds - IDLE_TIMEOUT)
            if has_other_work or now >= until or not (events and linger) or self.is_hurried:
                if self._router_used:
                    self._drain_router()
                return has_other_work

    def send(self, peer: Peer, header: Header, payload: Payload, inline: bool) -> bool:
        connection = self._by_name.get(peer)
        if connection is None:
            self._router_used = True
            return self._router.send(peer, header, payload, inline)
        try:
            connection.writer.send(self._pack(header), payload)
        except OSError:
            return False
        if connection.writer.parts:
            self._wait_to_write(connection)
        return True

    def reply(self, peer: Peer, header: Header, payload: Payload, inline: bool) -> bool:
        connection = self._by_name.get(peer)
        if connection is None:
            self._router_used = True
            return self._router.reply(peer, header, payload, inline)
        writer = connection.writer
        if writer.parts and len(writer.parts) >= BUFFERED:
            return False
        try:
            writer.send(self._pack(header), payload)
        except OSError:
            return True
        if writer.parts:
            self._wait_to_write(connection)
            self.on_unsent(connection.name)
        return True

    def unsent(self, name: bytes) -> Unsent:
        connection = self._by_name.get(name)
        if connection is None:
            return self._router.unsent(name)
        return Unsent(connection.writer.bytes, connection.writer.written)

    def is_connected(self, peer: Peer, inline: bool) -> bool:
        self._router_used = True
        return peer in self._by_name or self._router.is_connected(peer, inline)

    def has_peer(self, peer: Peer) -> bool:
        return peer in self._by_name or self._router.has_peer(peer)

    def disconnect(self, name: bytes) -> None:
        """Shut the socket down. The next poll reads what the peer had sent, and drops the connection."""
        connection = self._by_name.get(name)
        if connection is None:
            self._router.disconnect(name)
            return
        connection.writer.clear()
        with contextlib.suppress(OSError):
            connection.socket.shutdown(socket.SHUT_RDWR)

    def housekeep(self) -> None:
        self._router.housekeep()
        for fd in self._listeners:
            self._poller.modify(fd, _IN)

    def close(self) -> None:
        for listener in self._listeners.values():
            listener.close()
        for connection in self._by_fd.values():
            connection.socket.close()
        self._router.close()

    def _drain_router(self) -> bool:
        """Handle the ZeroMQ hub's messages. Return True if there were any, since there may be more."""
        self._router_used = self._router.drain()
        return self._router_used

    def _handle_other(self, fd: int) -> bool:
        """Handle a readable descriptor that is not a peer's. Return True if the main loop has work."""
        if fd == self._router.fd:
            self._router_used = True
        elif fd in self._listeners:
            if near_fd_limit(fd):  # new peers wait in the backlog until `housekeep`
                self._poller.modify(fd, 0)
                return False
            with contextlib.suppress(OSError):
                connection, _ = self._listeners[fd].accept()
                self._by_fd[connection.fileno()] = _PeerConnection(connection)
                self._poller.register(connection, _IN)
        return fd == self._other_work

    def _greet(self, connection: _PeerConnection, greeting: Header) -> None:
        claimed = greeting.get("identity")
        is_server = type(claimed) is bytes and claimed in self._servers and claimed not in self._by_name
        connection.name = greeting["identity"] if is_server else os.urandom(16)
        self._by_name[connection.name] = connection
        if is_server:
            connection.reader.max_header = MAX_SERVER_HEADER
        self.send(connection.name, make_command("hello"), NIL, False)

    def _wait_to_write(self, connection: _PeerConnection) -> None:
        if not connection.waiting_to_write:
            connection.waiting_to_write = True
            self._poller.modify(connection.socket, _IN | _OUT)

    def _write(self, connection: _PeerConnection) -> None:
        if connection.writer.parts:
            with contextlib.suppress(OSError):  # the peer has gone, but what it sent is still to be read
                connection.writer.write()
        if not connection.writer.parts:
            connection.waiting_to_write = False
            self._poller.modify(connection.socket, _IN)

    def _drop(self, connection: _PeerConnection) -> None:
        self._poller.unregister(connection.socket)
        del self._by_fd[connection.socket.fileno()]
        self._by_name.pop(connection.name, None)
        connection.socket.close()
