"""Messages on a stream: the length of the header, the length of the payload, and then the two."""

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
_ON_TRUST = 2**20
_SEND_BUFFER = 4 * 2**20  # the kernel caps it at net.core.wmem_max
_lengths = _PREFIX.unpack_from

prefix = _PREFIX.pack
MSG_NOSIGNAL = int(socket.MSG_NOSIGNAL)


def native_path(path: str) -> str:
    return f"{path.removesuffix('.sock')}.unix"


def find_native_path(address: str) -> str | None:
    """The native socket beside a ZeroMQ one, if their owner has made one."""
    path = address.removeprefix("ipc://")
    with contextlib.suppress(OSError):
        if path != address and os.lstat(native_path(path)).st_uid == os.lstat(path).st_uid:
            return native_path(path)
    return None


def _room(size: int) -> memoryview:
    """A mapping takes memory only as it is filled, so a peer cannot spend much by announcing a payload."""
    return memoryview(bytearray(size) if size <= _ON_TRUST else mmap.mmap(-1, size, mmap.MAP_PRIVATE))


class FrameReader:
    """The receiving side of a connection. A large payload is read straight into a buffer of its own."""

    __slots__ = ("_filled", "_large", "_rest", "_socket", "max_header")

    def __init__(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER)
        self._socket = connection
        self._rest = b""
        self._large: tuple[bytes, memoryview] | None = None
        self._filled = 0
        self.max_header = MAX_HEADER

    def read(self, chunk: int = CHUNK) -> list[Message]:
        """The messages that one more read completes. Raises OSError, or Malformed."""
        if self._large is not None:
            return self._read_large(*self._large)
        data = self._socket.recv(chunk)
        if not data:
            raise ConnectionResetError
        if self._rest:
            data = self._rest + data
        messages: list[Message] = []
        start, size = 0, len(data)
        while start + 8 <= size:
            head, body = _lengths(data, start)
            middle = start + 8 + head
            end = middle + body
            if end == size and not start:  # as is usual
                self._rest = b""
                return [(decode_header(data[8:middle], self.max_header), data[middle:])]
            if end > size:
                if head > self.max_header or body > MAX_PAYLOAD:
                    if messages:  # one of them may be a server's greeting, which raises the limit
                        break
                    raise Malformed("a message is too long")
                if body > MAX_INLINE and middle <= size:
                    self._large = data[start + 8 : middle], _room(body)
                    self._filled = size - middle
                    self._large[1][: self._filled] = memoryview(data)[middle:]
                    start = size
                break
            messages.append((decode_header(data[start + 8 : middle], self.max_header), data[middle:end]))
            start = end
        self._rest = data[start:]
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
        """Raises OSError if the connection is lost."""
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
        """Raises OSError if the connection is lost, and then keeps nothing."""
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
