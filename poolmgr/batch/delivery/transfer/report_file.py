"""A file on its way to a node. It is never in memory whole."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from poolmgr.errors import Error

BLOCK_SIZE = 2**18


class NameTaken(Error):
    """The node has a different file under a report's name, and the report may not replace it."""

    def __init__(self, name: str) -> None:
        super().__init__(f"it has another run's file under the name {name}")


class ReportFile(NamedTuple):
    name: str  # below the node's own folder, with slashes
    path: Path
    size: int
    digest: str
    replaces: bool = False  # an earlier attempt of the same request has posted a file of this name

    def blocks(self, start: int = 0, end: int | None = None) -> Iterator[bytes]:
        end = self.size if end is None else end
        with self.path.open("rb") as file:
            file.seek(start)
            while block := file.read(min(BLOCK_SIZE, end - file.tell())):
                yield block


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def publish(part: Path, target: Path) -> None:
    """Rename a finished file, and flush it so that it survives a power cut."""
    target.parent.mkdir(parents=True, exist_ok=True)
    _flush(part)
    part.replace(target)
    _flush(target.parent)


def _flush(path: Path) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)
