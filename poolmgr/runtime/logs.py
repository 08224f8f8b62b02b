"""Log files: where they are, how they are written and rotated, and how they are followed."""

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
_MAX_DETAIL = 4000
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def events_path(state_dir: str) -> str:
    return os.path.join(state_dir, "events.jsonl")


def output_dir(state_dir: str) -> str:
    return os.path.join(state_dir, "output")


def output_path(state_dir: str, server: str) -> str:
    return os.path.join(output_dir(state_dir), re.sub(r"[^\w.-]|^\.", "_", server)[:100] + ".log")


def errors_path(state_dir: str) -> str:
    """Return the path of the file that gets the standard error of poolmgr's own processes."""
    return os.path.join(state_dir, "supervisor.log")


def written_since(fd: int, offset: int) -> str:
    """Return the end of what a file has gained since it had that size."""
    with contextlib.suppress(OSError):
        start = max(offset, os.fstat(fd).st_size - _MAX_DETAIL)
        return os.pread(fd, _MAX_DETAIL, start).decode(errors="replace")
    return ""


class LogFile:
    """A rotating log that several processes can append to. A write never blocks or raises."""

    def __init__(self, path: str, size: int) -> None:
        self.path = path
        self.size = size
        self.lost = 0  # lines that could not be written, for the writer to report and reset
        self._fd: int | None = None
        self._torn = False  # the last write ended in the middle of a line
        self._max_size = max(1, linux.file_size_limit() / 2)  # rotate before reaching `ulimit -f`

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
        """Return a descriptor of the current file. Another process may have rotated or deleted the last."""
        size = min(self.size, self._max_size)
        if self._fd is not None and _is_current(self._fd, self.path):
            if os.fstat(self._fd).st_size < size:
                return self._fd
            self._rotate(self._fd)
        self.close()
        os.makedirs(os.path.dirname(self.path), 0o750, exist_ok=True)
        self._fd = os.open(self.path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK, 0o640)
        return self._open() if os.fstat(self._fd).st_size >= size else self._fd

    def _rotate(self, fd: int) -> None:
        fcntl.flock(fd, fcntl.LOCK_EX)
        try:
            if _is_current(fd, self.path):
                for number in range(GENERATIONS - 1, 0, -1):
                    with contextlib.suppress(FileNotFoundError):
                        os.replace(f"{self.path}.{number}", f"{self.path}.{number + 1}")
                os.replace(self.path, f"{self.path}.1")
        finally:
            fcntl.flock(fd, fcntl.LOCK_UN)


class Tail:
    """Reads the new lines of a log, across rotations. With `older`, it starts with the rotated files."""

    def __init__(self, path: str, *, older: bool) -> None:
        self._path = path
        self._older = [f"{path}.{number}" for number in range(GENERATIONS, 0, -1)] if older else []
        self._file: BinaryIO | None = None

    def lines(self) -> Iterator[str]:
        while self._older:
            with contextlib.suppress(FileNotFoundError), open(self._older.pop(0), "rb") as file:
                yield from _whole_lines(file)
        if self._file is not None:
            replaced = not _is_current(self._file.fileno(), self._path, self._file.tell())
            yield from _whole_lines(self._file)
            if not replaced:
                return
            self._file.close()
            self._file = None
        with contextlib.suppress(FileNotFoundError):
            self._file = open(self._path, "rb")  # noqa: SIM115
            yield from _whole_lines(self._file)


def _is_current(fd: int, path: str, min_size: int = 0) -> bool:
    """Check that the path still names the open file, and that the file is not cut below `min_size`."""
    with contextlib.suppress(FileNotFoundError):
        found = os.stat(path)
        return os.path.samestat(os.fstat(fd), found) and found.st_size >= min_size
    return False


def _whole_lines(file: BinaryIO) -> Iterator[str]:
    while (text := file.readline()).endswith(b"\n"):
        yield text.decode(errors="replace").rstrip("\r\n")
    file.seek(-len(text), os.SEEK_CUR)


def escape(text: str) -> str:
    """Make text safe for a log. Later lines are indented, so that none can pass for a record of its own."""
    text = _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text.rstrip("\n"))
    return text.replace("\n", "\n\t").encode(errors="backslashreplace").decode()


def write_ulog(prefix: str, process: str, text: str) -> None:
    """Append a message to today's ULOG, in the format that Tuxedo's log watchers expect. Ignore failures."""
    now = time.localtime()
    writer = f"{process}.{os.getpid()}.{threading.get_native_id()}.0"
    tag = f"{time.strftime('%H%M%S', now)}.{os.uname().nodename}!{writer}"
    path, flags = f"{prefix}.{time.strftime('%m%d%y', now)}", os.O_NONBLOCK | os.O_NOFOLLOW
    with (
        contextlib.suppress(OSError),
        open(path, "ab", 0, opener=lambda *how: os.open(how[0], how[1] | flags, 0o640)) as file,
    ):
        file.write(escape(f"{tag}: {text}").encode() + b"\n")
