"""The bulletin board: what a domain must remember when its supervisor dies.

It is a file in memory that the watchdog, the supervisor and every keeper inherit. So it needs no disk,
keeps secrets off one, and cannot outlive the domain to mislead the next boot.

Each slot holds one JSON value of any size, and has one writer at a time. A short value is kept in the slot
itself. A long one goes to whichever of the slot's two extents is not in use, and the slot is then pointed
at it. So a write that fails, or whose writer is killed, leaves the last value whole. Space is allocated as
it is needed, because `ulimit -f` applies to this file too.
"""

import errno
import json
import os
import struct
import zlib
from collections.abc import Callable, Iterator
from typing import Any

from poolmgr.runtime import linux

_SLOT = 256  # divides a page, so a kill cannot interrupt the write of a slot
_INLINE = 204
_VALUE = struct.Struct(f"<QQI{_INLINE}s")  # offset (0 if it is inline), length, checksum, inline text
_EXTENTS = struct.Struct("<4Q")  # offset and capacity, twice
_SEAT_SLOTS = 5
_BOARD_SLOTS = 10
_READS = 10  # tries, since a read can overlap a write

OnFailure = Callable[[str], None]


def create() -> int:
    """The descriptor of a new, empty board."""
    fd = linux.memory_file("poolmgr-board")
    os.lseek(fd, _BOARD_SLOTS * _SLOT, os.SEEK_SET)
    return fd


def _allocate(fd: int, size: int) -> int:
    """All processes share the file's position, which marks the free space. A seek moves it atomically."""
    size += -size % _SLOT
    if os.lseek(fd, 0, os.SEEK_CUR) + size > linux.file_size_limit():
        raise OSError(errno.EFBIG, os.strerror(errno.EFBIG))
    return os.lseek(fd, size, os.SEEK_CUR) - size


def _explain(error: OSError) -> str:
    remedy = "; raise `ulimit -f` or LimitFSIZE" if error.errno == errno.EFBIG else ""
    return f"{error.strerror}{remedy}"


class Cell:
    def __init__(self, fd: int, offset: int, on_failure: OnFailure) -> None:
        self._fd = fd
        self._offset = offset
        self._on_failure = on_failure

    def write(self, value: Any) -> bool:
        """Returns False, and keeps the last value, if there is no room."""
        text = json.dumps(value).encode()
        try:
            offset = self._write_extent(text) if len(text) > _INLINE else 0
            self._put(_VALUE.pack(offset, len(text), zlib.crc32(text), text), self._offset)
        except OSError as error:
            self._on_failure(_explain(error))
            return False
        return True

    def read(self) -> Any:
        """Returns None if nothing has been written."""
        for _ in range(_READS):
            offset, length, checksum, inline = _VALUE.unpack_from(self._fields())
            text = os.pread(self._fd, length, offset) if offset else inline[:length]
            if zlib.crc32(text) == checksum:
                return json.loads(text) if text else None
        return None

    def _fields(self) -> bytes:
        fields = os.pread(self._fd, _SLOT, self._offset) if self._fd >= 0 else b""
        return fields.ljust(_SLOT, b"\0")

    def _write_extent(self, text: bytes) -> int:
        fields = self._fields()
        extents = list(_EXTENTS.unpack_from(fields, _VALUE.size))
        in_use = _VALUE.unpack_from(fields)[0]
        spare = 2 if in_use and in_use == extents[0] else 0
        if extents[spare + 1] < len(text):
            capacity = len(text) * 3 // 2
            extents[spare : spare + 2] = _allocate(self._fd, capacity), capacity
            self._put(_EXTENTS.pack(*extents), self._offset + _VALUE.size)
        self._put(text, extents[spare])
        return int(extents[spare])

    def _put(self, data: bytes, offset: int) -> None:
        while data:  # after a short write, the next one raises the cause
            written = os.pwrite(self._fd, data, offset)
            data, offset = data[written:], offset + written


def _slots(fd: int, start: int, count: int, on_failure: OnFailure) -> Iterator[Cell]:
    return (Cell(fd, start + index * _SLOT, on_failure) for index in range(count))


class ServerEntry:
    """The record of one server process. Its number is its offset in the file."""

    def __init__(self, fd: int, number: int, on_failure: OnFailure) -> None:
        slots = _slots(fd, number, _SEAT_SLOTS, on_failure)
        self.number = number
        self.previous = next(slots)  # the number of the seat that was added before this one
        self.memo = next(slots)  # the supervisor's; None while the seat is free
        self.kill_at = next(slots)  # the supervisor's: SVCTIMEOUT of the latest request
        self.processes = next(slots)  # the keeper's: itself, its server, and the notes
        self.ending = next(slots)  # the keeper's

    def clear(self) -> bool:
        """Prepare the seat for a new process. Returns False if it cannot be written."""
        return all(slot.write(None) for slot in (self.kill_at, self.processes, self.ending))


# Stands in for a seat that there was no room for. It reads as empty, and every write to it fails.
NO_SEAT = ServerEntry(-1, 0, lambda reason: None)


class Board:
    """`on_failure` is told why a write has failed."""

    def __init__(self, fd: int, on_failure: OnFailure = lambda reason: None) -> None:
        self._fd = fd
        self._on_failure = on_failure
        slots = _slots(fd, 0, _BOARD_SLOTS, on_failure)
        self.supervisor = next(slots)
        self.watchdog = next(slots)
        self.beat = next(slots)  # changes every second while the supervisor's loop turns
        self.booted = next(slots)
        self.over = next(slots)  # no supervisor is to follow
        self.part = next(slots)  # what `boot` was asked to start, if not everything
        self.last_exit = next(slots)  # why the last supervisor ended
        self.failure = next(slots)  # why the domain could not boot
        self._last_seat = next(slots)
        self._state = next(slots)

    def seat(self, number: int) -> ServerEntry:
        return ServerEntry(self._fd, number, self._on_failure)

    def seats(self) -> list[ServerEntry]:
        """Every seat, oldest first."""
        found, number = [], self._last_seat.read()
        while number:
            found.append(self.seat(number))
            number = found[-1].previous.read()
        return found[::-1]

    def add_seat(self) -> ServerEntry:
        """Returns NO_SEAT if there is no room."""
        try:
            seat = self.seat(_allocate(self._fd, _SEAT_SLOTS * _SLOT))
        except OSError as error:
            self._on_failure(_explain(error))
            return NO_SEAT
        linked = seat.previous.write(self._last_seat.read()) and self._last_seat.write(seat.number)
        return seat if linked else NO_SEAT

    def save(self, state: Any) -> bool:
        return self._state.write(state)

    def load(self) -> Any:
        return self._state.read()
