"""Messages on a stream: the length of the header, the length of the payload, and then the two."""

import contextlib
import mmap
import os
import socket
import struct

from poolmgr.wire.messages import MAX_HEADER, MAX_INLINE, MAX_PAYLOAD, Malformed, decode_header
from poolmgr.wire.transport import Message

_PREFIX = struct.Struct("<II")
_CHUNK = 2**16
_ON_TRUST = 2**20
_SEND_BUFFER = 4 * 2**20  # the kernel caps it at net.core.wmem_max
_lengths = _PREFIX.unpack_from

prefix = _PREFIX.pack
QUIETLY = int(socket.MSG_NOSIGNAL)


def twin(path: str) -> str:
    return f"{path.removesuffix('.sock')}.unix"


def twin_of(address: str) -> str | None:
    """The native socket beside a ZeroMQ one, if their owner has made one."""
    path = address.removeprefix("ipc://")
    with contextlib.suppress(OSError):
        if path != address and os.lstat(twin(path)).st_uid == os.lstat(path).st_uid:
            return twin(path)
    return None


def _room(size: int) -> memoryview:
    """A mapping takes memory only as it is filled, so a peer cannot spend much by announcing a payload."""
    return memoryview(bytearray(size) if size <= _ON_TRUST else mmap.mmap(-1, size, mmap.MAP_PRIVATE))


class Inlet:
    """The receiving side of a connection. A large payload is read straight into a buffer of its own."""

    __slots__ = ("_filled", "_large", "_rest", "_socket")

    def __init__(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER)
        self._socket = connection
        self._rest = b""
        self._large: tuple[bytes, memoryview] | None = None
        self._filled = 0

    def read(self) -> list[Message]:
        """The messages that one more read completes. Raises OSError, or Malformed."""
        if self._large is not None:
            return self._read_large(*self._large)
        data = self._socket.recv(_CHUNK)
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
                return [(decode_header(data[8:middle]), data[middle:])]
            if end > size:
                if head > MAX_HEADER or body > MAX_PAYLOAD:
                    raise Malformed("a message is too long")
                if body > MAX_INLINE and middle <= size:
                    self._large = data[start + 8 : middle], _room(body)
                    self._filled = size - middle
                    self._large[1][: self._filled] = memoryview(data)[middle:]
                    start = size
                break
            messages.append((decode_header(data[start + 8 : middle]), data[middle:end]))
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
        return [(decode_header(header), payload)]
