"""The two pipes through which a Python server is sent requests ahead, and answers them.

The request pipe holds calls as records of one size. The server claims a call by reading one record, and the
supervisor revokes by reading all that are left. The kernel gives each record to exactly one of them.
A result in the other pipe says that the server has claimed the next call. Neither pipe wakes anybody, so
the supervisor reads the results every few milliseconds.

The keeper holds both pipes, and each supervisor opens them through the keeper's descriptors.
"""

import contextlib
import fcntl
import os
import select
import stat
from collections.abc import Callable
from time import monotonic
from typing import Any

from msgpack import Unpacker, unpackb

from poolmgr.wire.codec import Header, Malformed, Payload, header_packer
from poolmgr.wire.headers import make_call
from poolmgr.wire.transport import Message

# A record's size is a power of two, up to PIPE_BUF. So no write to a full pipe ends inside a record.
_MIN_RECORD, _MAX_RECORD = 256, select.PIPE_BUF
MAX_REQUEST, _MAX_RESULT = _MAX_RECORD - 512, _MAX_RECORD - 32  # bytes of payload
# A user's pipes may have only so many pages in all, so these stay small until they are first used.
_IDLE_CAPACITY, _CAPACITY = _MAX_RECORD, 2**16

# A call: the arguments of `make_call` up to `passed_on`, and the payload. A later version may add more.
Record = tuple[int, int, str, int, float, Header | None, Payload]
Result = tuple[int, float, bytes]  # the attempt, when it ended, and its payload


class ServerPipes:
    """The server's end. The keeper makes it before it forks the server."""

    def __init__(self) -> None:
        (self._requests, unused), (results, self._results) = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC), os.pipe()
        self.fds = unused, results
        self._pack = header_packer()
        for fd in self.fds:
            fcntl.fcntl(fd, fcntl.F_SETPIPE_SZ, _IDLE_CAPACITY)

    def claim_next(self, record_size: int, attempt: int, result: Payload) -> Message | None:
        """Claim the next call, and send the last one's result. If that cannot be done, do neither."""
        if len(result) > _MAX_RESULT:
            return None
        try:
            record = os.read(self._requests, record_size)
        except BlockingIOError:
            return None
        os.write(self._results, self._pack((attempt, monotonic(), result)))
        fields = unpackb(record.lstrip(b"\0"))
        return make_call(fields[0], fields[1], fields[2], fields[3], fields[4], fields[5], None), fields[6]


class SupervisorPipes:
    """The supervisor's end. It opens the pipes when it first needs them."""

    def __init__(self, find_paths: Callable[[], list[str]]) -> None:
        self._find_paths = find_paths
        self._fds: list[int] = []
        self._is_enlarged = False
        self._pack = header_packer()
        self.record_size = _MIN_RECORD

    def send(self, calls: list[Record], *, first: bool) -> int:
        """Write calls, and return how many fitted. The `first` of a run set the size of its records."""
        if not (self._is_enlarged or self._enlarge()):
            return 0
        records = list(map(self._pack, calls))
        longest = max(map(len, records))
        if first:
            self.record_size = min(_MAX_RECORD, max(_MIN_RECORD, 1 << longest.bit_length()))
        size = self.record_size
        if longest > size:
            del records[next(index for index, record in enumerate(records) if len(record) > size) :]
        try:
            return os.write(self._fds[0], b"".join([record.rjust(size, b"\0") for record in records])) // size
        except BlockingIOError:
            return 0

    def revoke(self) -> int:
        return len(self._read(0)) // self.record_size

    def revoke_inherited(self) -> list[int]:
        """Revoke what the last supervisor had sent, and return the attempts. Its padding reads as zeros."""
        return [call[0] for call in _unpack(self._read(0)) if type(call) is list]

    def results(self) -> list[Result]:
        """Raises Malformed if the application has written to the pipe."""
        return _unpack(self._read(1))

    def close(self) -> None:
        while self._fds:
            os.close(self._fds.pop())

    def _read(self, index: int) -> bytes:
        try:
            return os.read(self._fds[index], _CAPACITY) if self._fds or self._open() else b""
        except BlockingIOError:
            return b""

    def _open(self) -> bool:
        with contextlib.suppress(OSError):
            for path in self._find_paths():
                if stat.S_ISFIFO(os.stat(path).st_mode):
                    self._fds.append(os.open(path, os.O_RDWR | os.O_NONBLOCK))
        if len(self._fds) != 2:
            self.close()
        return bool(self._fds)

    def _enlarge(self) -> bool:
        if not (self._fds or self._open()):
            return False
        for fd in self._fds:
            with contextlib.suppress(OSError):  # a small pipe only carries fewer calls at a time
                fcntl.fcntl(fd, fcntl.F_SETPIPE_SZ, _CAPACITY)
        self._is_enlarged = True
        return True


def _unpack(data: bytes) -> list[Any]:
    if not data:
        return []
    unpacker = Unpacker(max_buffer_size=len(data))
    unpacker.feed(data)
    try:
        return list(unpacker)
    except ValueError:
        raise Malformed("it wrote something else than results to its pipe") from None
