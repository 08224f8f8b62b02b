"""Following a log as it grows, across rotations."""

import contextlib
import os
from collections.abc import Iterator
from typing import BinaryIO

from poolmgr.logfile import GENERATIONS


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
