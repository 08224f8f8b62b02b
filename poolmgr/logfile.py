"""A log that rotates, that several processes can append to, and that never stops its writer."""

import contextlib
import fcntl
import os
import re
from datetime import UTC, datetime

from poolmgr import linux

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
