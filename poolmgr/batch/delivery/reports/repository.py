"""The receiver's folder. No name leads out of it, and a file appears only when it is whole."""

import contextlib
import fcntl
import hashlib
import os
import shutil
import time
from collections.abc import Iterable
from pathlib import Path

from werkzeug.exceptions import Conflict, NotFound, RequestEntityTooLarge, UnprocessableEntity

from poolmgr.batch.delivery.reports.report_file import digest_of, publish

_ABANDONED = 7 * 86400


class Repository:
    def __init__(self, folder: str) -> None:
        self._root = Path(folder).resolve()
        self._incoming = self._root / ".incoming"
        self._incoming.mkdir(parents=True, exist_ok=True)

    def path(self, instance: int, name: str = "") -> Path:
        parts = name.split("/") if name else []
        if all(
            part[:1] not in ("", ".") and part.isprintable() and "\\" not in part and len(part.encode()) < 256
            for part in parts
        ):
            path = self._root.joinpath(str(instance), *parts)
            if len(str(path)) < 1024 and path.resolve().is_relative_to(self._root):
                return path
        raise NotFound("that cannot be the name of a report")

    def receive(
        self, target: Path, digest: str, length: int, offset: int, blocks: Iterable[bytes]
    ) -> int | None:
        """How much there is now, or None once it is published. Blocks at a wrong offset are ignored."""
        part = self._incoming / hashlib.sha256(f"{target} {length} {digest}".encode()).hexdigest()
        with part.open("ab", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if not (part.exists() and os.path.samestat(part.stat(), os.fstat(file.fileno()))):
                raise Conflict("another upload of it has just ended")
            size = file.seek(0, os.SEEK_END)
            if (
                not size
                and target.is_file()
                and target.stat().st_size == length
                and digest_of(target) == digest
            ):
                part.unlink()
                return None
            if length - size > shutil.disk_usage(self._root).free:
                raise RequestEntityTooLarge("the receiver's disk has no room for it")
            for block in blocks if offset == size else ():
                if (size := size + len(block)) > length:
                    break
                file.write(block)
            if size < length:
                return size
            if size > length or digest_of(part) != digest:
                part.unlink()
                raise UnprocessableEntity("what arrived has another length or hash, and has been thrown away")
            publish(part, target)
        self._tidy()
        return None

    def _tidy(self) -> None:
        for part in self._incoming.iterdir():
            with contextlib.suppress(FileNotFoundError):
                if part.stat().st_mtime < time.time() - _ABANDONED:
                    part.unlink()
