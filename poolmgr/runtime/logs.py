"""A log that rotates, that several processes can append to, and that never stops its writer.

Following a log as it grows, across rotations.

The ULOG: a plain file for each day, with a line for each message, as Tuxedo's log watchers expect.
"""

import contextlib
import fcntl
import os
import re
import threading
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import BinaryIO

from poolmgr.runtime import linux

GENERATIONS = 4  # rotated files kept beside the current one


def timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def events_path(state_dir: str) -> str:
    return os.path.join(state_dir, "events.jsonl")


def output_dir(state_dir: str) -> str:
    return os.path.join(state_dir, "output")


def output_path(state_dir: str, server: str) -> str:
    return os.path.join(output_dir(state_dir), re.sub(r"[^\w.-]|^\.", "_", server)[:100] + ".log")


def errors_path(state_dir: str) -> str:
    """The standard error of poolmgr's own processes."""
    return os.path.join(state_dir, "supervisor.log")


class LogFile:
    def __init__(self, path: str, size: int) -> None:
        self.path = path
        self.size = size
        self.lost = 0  # lines that could not be written, for the writer to report and reset
        self._fd: int | None = None
        self._torn = False
        self._largest = max(1, linux.file_size_limit() / 2)  # so that it rotates before it meets `ulimit -f`

    def write(self, lines: bytes) -> bool:
        try:
            fd = self._open()
            data = b"\n" + lines if self._torn else lines
            written = os.write(fd, data)
            self._torn = written < len(data)
        except OSError:
            self.lost += lines.count(b"\n")
            return False
        self.lost += data[written:].count(b"\n")
        return not self._torn

    def close(self) -> None:
        if self._fd is not None:
            os.close(self._fd)
            self._fd = None

    def _open(self) -> int:
        """The file that has the name now: another writer may have rotated ours, or an admin deleted it."""
        size = min(self.size, self._largest)
        if self._fd is not None and self._is_current(self._fd):
            if os.fstat(self._fd).st_size < size:
                return self._fd
            self._rotate(self._fd)
        self.close()
        os.makedirs(os.path.dirname(self.path), 0o750, exist_ok=True)
        self._fd = os.open(self.path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK, 0o640)
        return self._open() if os.fstat(self._fd).st_size >= size else self._fd

    def _is_current(self, fd: int) -> bool:
        try:
            return os.path.samestat(os.fstat(fd), os.stat(self.path))
        except FileNotFoundError:
            return False

    def _rotate(self, fd: int) -> None:
        fcntl.flock(fd, fcntl.LOCK_EX)
        try:
            if self._is_current(fd):
                for number in range(GENERATIONS - 1, 0, -1):
                    with contextlib.suppress(FileNotFoundError):
                        os.replace(f"{self.path}.{number}", f"{self.path}.{number + 1}")
                os.replace(self.path, f"{self.path}.1")
        finally:
            fcntl.flock(fd, fcntl.LOCK_UN)


class Tail:
    def __init__(self, path: str, *, older: bool) -> None:
        self._path = path
        self._older = [f"{path}.{number}" for number in range(GENERATIONS, 0, -1)] if older else []
        self._file: BinaryIO | None = None

    def lines(self) -> Iterator[str]:
        while self._older:
            with contextlib.suppress(FileNotFoundError), open(self._older.pop(0), "rb") as file:
                yield from _whole_lines(file)
        if self._file is not None:
            replaced = not _is_named(self._file, self._path)
            yield from _whole_lines(self._file)
            if not replaced:
                return
            self._file.close()
            self._file = None
        with contextlib.suppress(FileNotFoundError):
            self._file = open(self._path, "rb")  # noqa: SIM115
            yield from _whole_lines(self._file)


def _is_named(file: BinaryIO, path: str) -> bool:
    with contextlib.suppress(FileNotFoundError):
        found = os.stat(path)
        return os.path.samestat(os.fstat(file.fileno()), found) and found.st_size >= file.tell()
    return False


def _whole_lines(file: BinaryIO) -> Iterator[str]:
    while (text := file.readline()).endswith(b"\n"):
        yield text.decode(errors="replace").rstrip("\r\n")
    file.seek(-len(text), os.SEEK_CUR)


_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def escape(text: str) -> str:
    """Make text safe for a log. Later lines are indented, so that none can pass for a record of its own."""
    text = _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text.rstrip("\n"))
    return text.replace("\n", "\n\t").encode(errors="backslashreplace").decode()


def write(prefix: str, process: str, text: str) -> None:
    """Later lines of the text are indented, so that none can pass for a message. A failure is ignored."""
    now = time.localtime()
    writer = f"{process}.{os.getpid()}.{threading.get_native_id()}.0"
    tag = f"{time.strftime('%H%M%S', now)}.{os.uname().nodename}!{writer}"
    path, flags = f"{prefix}.{time.strftime('%m%d%y', now)}", os.O_NONBLOCK | os.O_NOFOLLOW
    with (
        contextlib.suppress(OSError),
        open(path, "ab", 0, opener=lambda *how: os.open(how[0], how[1] | flags, 0o640)) as file,
    ):
        file.write(escape(f"{tag}: {text}").encode() + b"\n")
