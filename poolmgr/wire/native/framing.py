"""Frames messages on a stream socket: the header's length, the payload's length, the header, the payload."""

import contextlib
import mmap
import os
import socket
import struct
from collections import deque
from itertools import islice

from poolmgr.wire.codec import MAX_HEADER, MAX_INLINE, MAX_PAYLOAD, Malformed, Payload, decode_header
from poolmgr.wire.transport import Message

_PREFIX = struct.Struct("<II")
CHUNK = 2**16
_PARTS_PER_WRITE = 512  # Linux takes 1,024 at most
_MAX_PREALLOCATED = 2**20
_SEND_BUFFER = 4 * 2**20  # the kernel caps it at net.core.wmem_max
_lengths = _PREFIX.unpack_from

prefix = _PREFIX.pack
MSG_NOSIGNAL = int(socket.MSG_NOSIGNAL)


def native_path(path: str) -> str:
    return f"{path.removesuffix('.sock')}.unix"


def find_native_path(address: str) -> str | None:
    """Return the path of the native socket beside a ZeroMQ one, if the same user owns both."""
    path = address.removeprefix("ipc://")
    with contextlib.suppress(OSError):
        if path != address and os.lstat(native_path(path)).st_uid == os.lstat(path).st_uid:
            return native_path(path)
    return None


def _allocate(size: int) -> memoryview:
    """Allocate a payload's buffer. A large one is mapped, so it takes memory only as the data arrives."""
    return memoryview(bytearray(size) if size <= _MAX_PREALLOCATED else mmap.mmap(-1, size, mmap.MAP_PRIVATE))


class FrameReader:
    """The receiving side of a connection. A large payload is read straight into a buffer of its own."""

    __slots__ = ("_filled", "_large", "_partial", "_socket", "max_header")

    def __init__(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER)
        self._socket = connection
        self._partial = b""
        self._large: tuple[bytes, memoryview] | None = None
        self._filled = 0
        self.max_header = MAX_HEADER

    def read(self, chunk: int = CHUNK) -> list[Message]:
        """Read once, and return the messages that are now complete. Raises OSError or Malformed."""
        if self._large is not None:
            return self._read_large(*self._large)
        data = self._socket.recv(chunk)
        if not data:
            raise ConnectionResetError
        if self._partial:
            data = self._partial + data
        messages: list[Message] = []
        start, size = 0, len(data)
        while start + 8 <= size:
            header_size, payload_size = _lengths(data, start)
            middle = start + 8 + header_size
            end = middle + payload_size
            if end == size and not start:  # the usual case: exactly one whole message
                self._partial = b""
                return [(decode_header(data[8:middle], self.max_header), data[middle:])]
            if end > size:
                if header_size > self.max_header or payload_size > MAX_PAYLOAD:
                    if messages:  # one of them may be a server's greeting, which raises the limit
                        break
                    raise Malformed("a message is too long")
                if payload_size > MAX_INLINE and middle <= size:
                    self._large = data[start + 8 : middle], _allocate(payload_size)
                    self._filled = size - middle
                    self._large[1][: self._filled] = memoryview(data)[middle:]
                    start = size
                break
            messages.append((decode_header(data[start + 8 : middle], self.max_header), data[middle:end]))
            start = end
        self._partial = data[start:]
        return messages

    def _read_large(self, header: bytes, payload: memoryview) -> list[Message]:
        while self._filled < len(payload):
            count = self._socket.recv_into(payload[self._filled :])
            if not count:
                raise ConnectionResetError
            self._filled += count
        self._large = None
        return [(decode_header(header, self.max_header), payload)]


class FrameWriter:
    """The sending side of a connection. It never waits, and keeps what the socket has no room for."""

    __slots__ = ("_offset", "_socket", "bytes", "parts", "written")

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self.parts: deque[Payload] = deque()
        self.bytes = 0  # the memory that the parts take
        self.written = 0
        self._offset = 0  # how much of the first part has been written

    def send(self, header: Payload, payload: Payload) -> None:
        """Write a message, or keep it for later. Raises OSError if the connection is lost."""
        data = prefix(len(header), len(payload)) + header
        if len(payload) > MAX_INLINE:
            self.add(data, payload)
            return
        data += payload
        if not self.parts:
            try:
                count = self._socket.send(data, MSG_NOSIGNAL)
            except BlockingIOError:
                count = 0
            if count == len(data):
                return
            data = data[count:]
        self.add(data)

    def add(self, *parts: Payload) -> None:
        self.parts.extend(parts)
        self.bytes += sum(map(len, parts))
        if len(self.parts) == len(parts):
            self.write()

    def write(self) -> None:
        """Write what the socket has room for. If the connection is lost, drop the rest and raise OSError."""
        parts = self.parts
        try:
            first = memoryview(parts[0])[self._offset :]
            count = self._socket.sendmsg([first, *islice(parts, 1, _PARTS_PER_WRITE)], (), MSG_NOSIGNAL)
        except BlockingIOError:
            return
        except OSError:
            self.clear()
            raise
        self.written += count
        self._offset += count
        while parts and len(parts[0]) <= self._offset:
            size = len(parts.popleft())
            self._offset -= size
            self.bytes -= size

    def clear(self) -> None:
        self.parts.clear()
        self.bytes = self._offset = 0
