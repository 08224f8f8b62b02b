"""The supervisor's end. Whatever is not for a native peer it leaves to the ZeroMQ hub."""

import contextlib
import os
import select
import socket
from collections import deque
from collections.abc import Callable, Container
from time import monotonic

from poolmgr import linux
from poolmgr.wire.addresses import bind_unix, crowded
from poolmgr.wire.messages import MAX_INLINE, NIL, VERSION, Header, Malformed, Payload, header_packer
from poolmgr.wire.native.framing import QUIETLY, Inlet, prefix, twin
from poolmgr.wire.transport import BUFFERED, LINGER, LULL, SPURT, Message, Peer, Unsent
from poolmgr.wire.zeromq.hub import ZmqHub

_IN, _OUT = select.POLLIN, select.POLLOUT
_EVENTS = 256  # descriptors in one turn


class _Connection:
    __slots__ = ("inlet", "leaving", "name", "socket", "unsent")

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self.socket = connection
        self.inlet = Inlet(connection)
        self.name = b""  # until it has greeted us
        self.leaving: deque[Payload] = deque()
        self.unsent = 0


class NativeHub:
    handle: Callable[[Peer, Header, Payload, float], None]
    reject: Callable[[Peer, Malformed], None]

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
            if old.getsockname() == twin(path):
                self._poller.unregister(fd)
                self._listeners.pop(fd).close()
        native = bind_unix(twin(path))
        native.setblocking(False)
        self._listeners[native.fileno()] = native
        self._poller.register(native, _IN)
        return [*self._router.listen_locally(path, listener), twin(path)]

    def pump(self, seconds: float) -> bool:
        poll, by_fd, handle = self._poller.poll, self._by_fd, self.handle
        wait, until, others = max(seconds, 0.0), None, False
        self._router_used = True
        while True:
            if self._router_used and self._drain_router():
                wait = 0.0
            events = poll(wait, _EVENTS)
            now = monotonic()
            for fd, mask in events:
                connection = by_fd.get(fd)
                if connection is None:
                    others |= self._attend(fd)
                    continue
                if mask != _IN and self._write(connection):
                    self._poller.modify(fd, _IN)
                try:
                    messages = connection.inlet.read()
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
                wait, until = LULL, now + min(SPURT, seconds - LULL)
            if others or now >= until or not events:
                if self._router_used:
                    self._drain_router()
                return others

    def send(self, peer: Peer, header: Header, payload: Payload, inline: bool) -> Unsent | None:
        connection = self._by_name.get(peer)
        if connection is None:
            self._router_used = True
            return self._router.send(peer, header, payload, inline)
        packed = self._pack(header)
        data = prefix(len(packed), len(payload)) + packed
        if len(payload) > MAX_INLINE:
            return self._queue(connection, data, payload)
        data += payload
        if not connection.leaving:
            try:
                count = connection.socket.send(data, QUIETLY)
            except BlockingIOError:
                count = 0
            except OSError:
                return Unsent.GONE
            if count == len(data):
                return None
            data = data[count:]
        return self._queue(connection, data)

    def send_together(self, peer: Peer, messages: list[Message]) -> bool:
        connection, pack = self._by_name.get(peer), self._pack
        if connection is None or connection.leaving:
            return False
        parts = [prefix(len(packed := pack(header)), len(body)) + packed + body for header, body in messages]
        self._queue(connection, b"".join(parts))
        return True

    def unsent(self, name: bytes) -> int:
        connection = self._by_name.get(name)
        return self._router.unsent(name) if connection is None else connection.unsent

    def tidy(self) -> None:
        self._router.tidy()
        for fd in self._listeners:
            self._poller.modify(fd, _IN)

    def close(self) -> None:
        until = monotonic() + LINGER
        while any(connection.leaving for connection in self._by_fd.values()) and monotonic() < until:
            self.pump(LULL)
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
            if crowded(fd):  # newcomers wait in the backlog until `tidy`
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
        self.send(connection.name, {"v": VERSION, "op": "hello"}, NIL, False)

    def _queue(self, connection: _Connection, *parts: Payload) -> Unsent | None:
        if len(connection.leaving) >= BUFFERED:
            return Unsent.FULL
        idle = not connection.leaving
        connection.leaving.extend(parts)
        connection.unsent += sum(map(len, parts))
        if idle and not self._write(connection):
            self._poller.modify(connection.socket, _IN | _OUT)
        return None

    def _write(self, connection: _Connection) -> bool:
        """True if nothing is left to write."""
        leaving = connection.leaving
        try:
            count = connection.socket.sendmsg(leaving, (), QUIETLY)
        except BlockingIOError:
            count = 0
        except OSError:  # it has gone, but what it sent is still to be read
            count = connection.unsent
        connection.unsent -= count
        while leaving and len(leaving[0]) <= count:
            count -= len(leaving.popleft())
        if count:
            leaving[0] = memoryview(leaving[0])[count:]
        return not leaving

    def _drop(self, connection: _Connection) -> None:
        self._poller.unregister(connection.socket)
        del self._by_fd[connection.socket.fileno()]
        self._by_name.pop(connection.name, None)
        connection.socket.close()
