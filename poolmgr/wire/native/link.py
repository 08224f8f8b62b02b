"""A client's or a server's end of the native transport."""

import contextlib
import os
import select
import socket
import time
import weakref
from collections import deque

from poolmgr.wire.codec import MAX_SERVER_HEADER, NIL, VERSION, Header, Payload, header_packer
from poolmgr.wire.native.framing import FrameReader, FrameWriter
from poolmgr.wire.transport import Message, Waiter

_RECONNECT_DELAY = 0.05


class _NativeLink:
    def __init__(self) -> None:
        self._pack = header_packer()
        self._messages: deque[Message] = deque()

    def _open(self, *, blocking: bool) -> None:
        connection = self._socket = socket.socket(socket.AF_UNIX)
        connection.setblocking(blocking)
        self._reader = FrameReader(connection)
        self._writer = FrameWriter(connection)
        self.unwritten = self._writer.parts
        self.fd = connection.fileno()
        self._poller = select.poll()
        self._poller.register(self.fd, select.POLLIN)


class NativeServerLink(_NativeLink):
    def __init__(self, path: str, identity: str) -> None:
        super().__init__()
        self._path = path
        self._greeting = {"v": VERSION, "identity": identity.encode()}
        self._connect()

    def readable(self) -> bool:
        return bool(self._messages or self._poller.poll(0))

    def receive(self) -> Message:
        while not self._messages:
            try:
                self._messages += self._reader.read()
            except ConnectionError:
                self.close()
                self._connect()
        return self._messages.popleft()

    def send(self, header: Header, payload: Payload) -> None:
        self._writer.send(self._pack(header), payload)
        while self.unwritten:  # the socket blocks, so only a signal leaves a part unwritten
            self._writer.write()

    def close(self) -> None:
        self._socket.close()

    def _connect(self) -> None:
        while True:
            self._open(blocking=True)
            self._reader.max_header = MAX_SERVER_HEADER
            with contextlib.suppress(OSError):
                self._socket.connect(self._path)
                self.send(self._greeting, NIL)
                return
            self.close()
            time.sleep(_RECONNECT_DELAY)


class NativeClientLink(_NativeLink):
    local = True
    buffered = False

    def __init__(self, path: str) -> None:
        super().__init__()
        self._path = path
        self._open(blocking=False)
        self.fds: tuple[int, ...] = (self.fd,)
        self.close = weakref.finalize(self, _close, os.getpid(), self._socket)

    def connected(self, until: float) -> bool:
        with contextlib.suppress(OSError):
            self._socket.connect(self._path)
            self.send({"v": VERSION}, NIL)
            while time.monotonic() < until:
                if Waiter(self.fd).wait(until - time.monotonic()) and self.recv_nowait():
                    return True
        self.close()
        return False

    def send(self, header: Header, payload: Payload) -> None:
        self._writer.send(self._pack(header), payload)

    def write(self) -> None:
        if self.unwritten:
            self._writer.write()

    def readable(self) -> object:
        return self._messages or self._poller.poll(0)

    def recv_nowait(self) -> Message | None:
        messages = self._messages
        if not messages:
            try:
                messages += self._reader.read()
            except BlockingIOError:
                return None
        return messages.popleft() if messages else None


def _close(pid: int, connection: socket.socket) -> None:
    if pid == os.getpid():  # shutting down wakes a reader, and works even if a forked child has the socket
        with contextlib.suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)
    connection.close()
