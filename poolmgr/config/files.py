"""Reads a configuration file or a file that it names, and notices when one changes."""

import contextlib
import os
import stat
from collections.abc import Iterable, Iterator

from poolmgr.errors import Error
from ubb.diagnostics import Diagnostic, Findings, Severity

_MAX_BYTES = 10 * 1024 * 1024
_recordings: list[set[str]] = []


class Unreadable(Exception):
    """A file cannot be read as text. `problem` finishes a sentence that starts with the file."""

    def __init__(self, problem: str, fix: str) -> None:
        super().__init__(problem)
        self.problem, self.fix = problem, fix


@contextlib.contextmanager
def recording_reads() -> Iterator[set[str]]:
    """Collect the absolute path of each file that `read_text` is asked for during the block."""
    _recordings.append(set())
    try:
        yield _recordings[-1]
    finally:
        _recordings.pop()


def note_read(path: str) -> None:
    for paths in _recordings:
        paths.add(os.path.abspath(path))


def read_text(path: str) -> str:
    note_read(path)
    try:
        status = os.stat(path)
        if stat.S_ISDIR(status.st_mode):
            raise Unreadable("is a folder", "name a file in it")
        if not stat.S_ISREG(status.st_mode):
            raise Unreadable("is a pipe or a device", "save the text in an ordinary file")
        if status.st_size > _MAX_BYTES:
            raise Unreadable("is larger than 10 MB", "check that it is the right file")
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            text = file.read(_MAX_BYTES)
    except (FileNotFoundError, NotADirectoryError, ValueError):
        raise Unreadable("does not exist", "check its name and folder") from None
    except OSError as error:
        raise Unreadable(f"cannot be read: {error.strerror}", "check its path and permissions") from None
    if "\0" in text:
        raise Unreadable("holds NUL bytes, so it is UTF-16 or binary", "save it as UTF-8 text")
    return text


def read_or_report(path: str, findings: Findings, subject: str = "the file") -> str | None:
    try:
        return read_text(path)
    except Unreadable as error:
        findings.error(None, f"{subject} {error.problem}", error.fix)
        return None


def error_from(diagnostics: Iterable[Diagnostic]) -> Error:
    """Return an exception that shows every error among a file's diagnostics."""
    errors = [found for found in diagnostics if found.severity is Severity.ERROR]
    return Error("\n".join([*(found.render() for found in errors), f"{errors[0].file} has errors"]))


class ChangeDetector:
    """Tells whether a file has changed, at the cost of one `stat`."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._seen: object = ()

    def changed(self) -> bool:
        """Tell whether the file has changed since the last call. The first call returns True."""
        try:
            status = os.stat(self._path)
            version: object = status.st_ino, status.st_size, status.st_ctime_ns
        except OSError:
            version = None
        seen, self._seen = self._seen, version
        return seen != version
