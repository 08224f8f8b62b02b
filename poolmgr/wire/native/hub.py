"""The supervisor's end. Whatever is not for a native peer it leaves to the ZeroMQ hub."""

import contextlib
import os
import select
import socket
from collections.abc import Callable, Container
from time import monotonic

from poolmgr.runtime import linux
from poolmgr.wire.addresses import bind_unix, crowded
from poolmgr.wire.codec import MAX_SERVER_HEADER, NIL, VERSION, Header, Malformed, Payload, header_packer
from poolmgr.wire.native.framing import CHUNK, FrameReader, FrameWriter, native_path, prefix
from poolmgr.wire.transport import BUFFERED, IDLE_TIMEOUT, MAX_READ_TIME, Message, Peer, Unsent
from poolmgr.wire.zeromq.hub import ZmqHub

_IN, _OUT = select.POLLIN, select.POLLOUT
# One turn reads little, however many peers are sending. epoll gives the others the next turn.
_EVENTS = 32
_LEAST_CHUNK = 2**12


class _Connection:
    __slots__ = ("inlet", "name", "socket", "waiting_to_write", "writer")

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self.socket = connection
        self.inlet = FrameReader(connection)
        self.name = b""  # until it has greeted us
        self.writer = FrameWriter(connection)
        self.waiting_to_write = False


class NativeHub:
    handle: Callable[[Peer, Header, Payload, float], None]
    reject: Callable[[Peer, Malformed], None]
    on_unsent: Callable[[bytes], None]

    def __init__(self, rest: int, router: ZmqHub, servers: Container[bytes]) -> None:
        """`rest` is readable when the rest of the loop has work. Only `servers` may choose their names."""
        self._rest = rest
        self._router = router
        self._router_used = True  # which may have spent the signal of its descriptor
        self._servers = servers
        self._pack = header_packer()
        self._poller = linux.poller()
        self._listeners: dict[int, socket.socket] = {}
        self._by_fd: dict[int, _Connection] = {}
        self._by_name: dict[Peer, _Connection] = {}
        for fd in (rest, router.fd):
            self._poller.register(fd, _IN)

    def listen_locally(self, path: str, listener: socket.socket) -> list[str]:
        for fd, old in list(self._listeners.items()):
            if old.getsockname() == native_path(path):
                self._poller.unregister(fd)
                self._listeners.pop(fd).close()
        native = bind_unix(native_path(path))
        native.setblocking(False)
        self._listeners[native.fileno()] = native
        self._poller.register(native, _IN)
        return [*self._router.listen_locally(path, listener), native_path(path)]

    def pump(self, seconds: float) -> bool:
        poll, by_fd, handle = self._poller.poll, self._by_fd, self.handle
        wait, until, others = max(seconds, 0.0), None, False
        self._router_used = True
        while True:
            if self._router_used and self._drain_router():
                wait = 0.0
            events = poll(wait, _EVENTS)
            now = monotonic()
            chunk = CHUNK if len(events) < 2 else max(_LEAST_CHUNK, CHUNK // len(events))
            for fd, mask in events:
                connection = by_fd.get(fd)
                if connection is None:
                    others |= self._attend(fd)
                    continue
                if connection.waiting_to_write and mask != _IN:
                    self._write(connection)
                try:
                    messages = connection.inlet.read(chunk)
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
            if others or now >= until or not events:
                if self._router_used:
                    self._drain_router()
                return others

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

    def reply_together(self, peer: Peer, messages: list[Message]) -> bool:
        connection, pack = self._by_name.get(peer), self._pack
        if connection is None or connection.writer.parts:
            return False
        parts = [prefix(len(packed := pack(header)), len(body)) + packed + body for header, body in messages]
        with contextlib.suppress(OSError):
            connection.writer.add(b"".join(parts))
        if connection.writer.parts:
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

    def disconnect(self, name: bytes) -> None:
        """The next turn reads what the peer had sent, and then drops the connection."""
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
        for each in (*self._listeners.values(), *(connection.socket for connection in self._by_fd.values())):
            each.close()
        self._router.close()

    def _drain_router(self) -> bool:
        """True if it had messages. It may then have more."""
        self._router_used = self._router.drain()
        return self._router_used

    def _attend(self, fd: int) -> bool:
        """True if it is for the rest of the loop."""
        if fd == self._router.fd:
            self._router_used = True
        elif fd in self._listeners:
            if crowded(fd):  # newcomers wait in the backlog until `housekeep`
                self._poller.modify(fd, 0)
                return False
            with contextlib.suppress(OSError):
                connection, _ = self._listeners[fd].accept()
                self._by_fd[connection.fileno()] = _Connection(connection)
                self._poller.register(connection, _IN)
        return fd == self._rest

    def _greet(self, connection: _Connection, greeting: Header) -> None:
        claimed = greeting.get("identity")
        is_server = type(claimed) is bytes and claimed in self._servers and claimed not in self._by_name
        connection.name = greeting["identity"] if is_server else os.urandom(16)
        self._by_name[connection.name] = connection
        if is_server:
            connection.inlet.max_header = MAX_SERVER_HEADER
        self.send(connection.name, {"v": VERSION, "op": "hello"}, NIL, False)

    def _wait_to_write(self, connection: _Connection) -> None:
        if not connection.waiting_to_write:
            connection.waiting_to_write = True
            self._poller.modify(connection.socket, _IN | _OUT)

    def _write(self, connection: _Connection) -> None:
        if connection.writer.parts:
            with contextlib.suppress(OSError):  # the peer has gone, but what it sent is still to be read
                connection.writer.write()
        if not connection.writer.parts:
            connection.waiting_to_write = False
            self._poller.modify(connection.socket, _IN)

    def _drop(self, connection: _Connection) -> None:
        self._poller.unregister(connection.socket)
        del self._by_fd[connection.socket.fileno()]
        self._by_name.pop(connection.name, None)
        connection.socket.close()
