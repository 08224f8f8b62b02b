"""The bulletin board: what a domain must remember when its supervisor dies.

It is a file in memory that the watchdog, the supervisor and every keeper inherit. So it needs no disk,
keeps secrets off one, and cannot outlive the domain to mislead the next boot. Each slot holds one JSON
value, and has one writer at a time.
"""

import contextlib
import json
import os
from typing import Any

_PAGE = 4096
_SEAT = 32 * _PAGE
_STATE = 1 << 32  # the file is sparse: only what is written takes memory


class Slot:
    def __init__(self, fd: int, offset: int) -> None:
        self._fd = fd
        self._offset = offset

    def write(self, value: Any) -> None:
        text = json.dumps(value).encode()
        with contextlib.suppress(OSError):  # with no memory left, serving matters more than remembering
            os.pwrite(self._fd, len(text).to_bytes(4) + text, self._offset)

    def read(self) -> Any:
        length = int.from_bytes(os.pread(self._fd, 4, self._offset))
        with contextlib.suppress(ValueError):  # never written, or its writer was killed half way
            return json.loads(os.pread(self._fd, length, self._offset + 4))
        return None


class Seat:
    """One server process."""

    def __init__(self, fd: int, number: int) -> None:
        start = _SEAT * (number + 2)
        self.number = number
        self.memo = Slot(fd, start)  # the supervisor's; None while the seat is free
        self.kill_at = Slot(fd, start + _PAGE - 512)  # the supervisor's: SVCTIMEOUT of the latest request
        self.processes = Slot(fd, start + _PAGE - 256)  # the keeper's: itself, its server, and the notes
        self.ending = Slot(fd, start + _PAGE)  # the keeper's

    def clear(self) -> None:
        """For a new process."""
        for slot in (self.kill_at, self.processes, self.ending):
            slot.write(None)


class Board:
    def __init__(self, fd: int) -> None:
        self._fd = fd
        self.supervisor = Slot(fd, 0)
        self.watchdog = Slot(fd, 256)
        self.beat = Slot(fd, 512)  # changes every second while the supervisor's loop turns
        self.seats = Slot(fd, 768)  # how many have ever been used
        self._saved = Slot(fd, 1024)
        self.booted = Slot(fd, 1280)
        self.over = Slot(fd, 1536)  # no supervisor is to follow
        self.part = Slot(fd, 2048)  # what `boot` was asked to start, if not everything
        self.obituary = Slot(fd, 8 * _PAGE)  # why the last supervisor ended
        self.failure = Slot(fd, _SEAT)  # why the domain could not boot

    def seat(self, number: int) -> Seat:
        return Seat(self._fd, number)

    def save(self, state: Any) -> None:
        """Two places take turns, so a kill during a long write leaves the last state whole."""
        place = 2 if self._saved.read() == 1 else 1
        Slot(self._fd, _STATE * place).write(state)
        self._saved.write(place)

    def load(self) -> Any:
        return Slot(self._fd, _STATE * self._saved.read()).read()
