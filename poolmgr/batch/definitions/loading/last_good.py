"""A copy of the batch file as it last was without a mistake, to use while it has one.

The copy is beside the file, where every user of the file can find it. If that folder cannot be written, it is
in the user's runtime folder. The file may hold passwords, so the copy is never easier to read than the file.
"""

import contextlib
import hashlib
import os
import stat
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from poolmgr.batch.definitions.model.storage import StorageConfig, read_places
from poolmgr.config.files import Unreadable, read_text
from poolmgr.errors import Error
from poolmgr.runtime.directory import is_private, user_folder

if TYPE_CHECKING:
    from poolmgr.batch.definitions.model.definitions import Definitions


def notice(path: str, mistake: Error) -> str:
    return f"warning: using the last good version of {path}, until this is corrected:\n{mistake}"


def read(path: str, check: Callable[["Definitions"], object] | None = None) -> "Definitions":
    """The file as it stands, or Error. A server gives its own `check`, which may raise Error too."""
    text = _text_of(path)
    found = _parse_edit(path, text)
    if check:
        check(found)
    if text is not None and (check or text == _kept_text(path) or _suits_servers(found, kept(path))):
        _keep(path, text)
    return found


def kept(path: str) -> "Definitions | None":
    if (text := _kept_text(path)) is not None:
        with contextlib.suppress(Error):
            return _parse(path, text)
    return None


def places(path: str) -> tuple[StorageConfig, Error | None]:
    """The places to use. If they are the last good file's, the mistake comes with them.

    An edited file is checked whole, since a mistake such as a wrong indent can hide its `database`.
    """
    if (text := _kept_text(path)) is not None and text != _text_of(path):
        try:
            return _parse_edit(path, _text_of(path)).places, None
        except Error as mistake:
            with contextlib.suppress(Error):
                return read_places(path, text=text), mistake
    return read_places(path), None


def _parse_edit(path: str, text: str | None) -> "Definitions":
    """An empty file is valid, but a save on a full disk leaves one too, and it names the default database."""
    if text == "" and _kept_text(path):
        raise Error(f"{path} has become empty; if that is meant, put a comment in it")
    return _parse(path, text)


def _parse(path: str, text: str | None) -> "Definitions":
    from poolmgr.batch.definitions.loading import load as file  # a runner seldom needs this large import

    return file.read(path, text=text)


def _suits_servers(new: "Definitions", old: "Definitions | None") -> bool:
    """A command cannot tell which agents run, so it keeps no file that might leave one undefined."""
    if old is None or old.places != new.places:
        return True
    return new.agents.keys() >= old.agents.keys() if old.agents else not new.agents


def _text_of(path: str | Path) -> str | None:
    try:
        return read_text(os.fspath(path))
    except Unreadable:
        return None


def _copies(path: str) -> tuple[Path, Path]:
    file = Path(os.path.abspath(path))
    digest = hashlib.sha256(bytes(file)).hexdigest()[:16]
    return file.with_name(f".{file.name}.last-good"), user_folder(os.geteuid()) / f"{digest}.last-good"


def _kept_text(path: str) -> str | None:
    """The text of the newer copy."""
    found = []
    for copy in _copies(path):
        with contextlib.suppress(OSError):
            if _is_trusted(copy, path) and (text := _text_of(copy)) is not None:
                found.append((copy.stat().st_mtime_ns, text))
    return max(found)[1] if found else None


def _is_trusted(copy: Path, path: str) -> bool:
    """A copy names commands to run, so it counts only if its owner could have changed the file itself."""
    folder = Path(os.path.abspath(path)).parent
    if copy.parent == folder and not folder.stat().st_mode & stat.S_ISVTX:
        return True
    owner = copy.lstat().st_uid
    return owner in (0, os.geteuid()) or owner == os.stat(path).st_uid


def _keep(path: str, text: str) -> None:
    beside, private = _copies(path)
    try:
        file = os.stat(path)
        is_current = _text_of(beside) == text and _is_trusted(beside, path)
        if not is_current or beside.stat().st_mode & ~file.st_mode & 0o066:
            _write(beside, text, file)
    except OSError:
        with contextlib.suppress(OSError):  # the file itself is good, so the work can go on
            private.parent.mkdir(0o755, exist_ok=True)
            if is_private(private.parent, os.geteuid()):
                _write(private, text, None)


def _write(copy: Path, text: str, like: os.stat_result | None) -> None:
    """Others may read it only as far as they may read `like`."""
    fd, name = tempfile.mkstemp(prefix=f"{copy.name}.", dir=copy.parent)
    try:
        with open(fd, "w", encoding="utf-8") as file:
            if like:
                if like.st_mode & 0o044 == 0o044:
                    os.fchmod(fd, 0o644)
                with contextlib.suppress(PermissionError):
                    os.fchown(fd, like.st_uid if os.geteuid() == 0 else -1, like.st_gid)
                    os.fchmod(fd, 0o600 | like.st_mode & 0o044)
            file.write(text)
            file.flush()
            os.fsync(fd)
        os.replace(name, copy)
    finally:
        Path(name).unlink(missing_ok=True)


class Edits:
    """Tells whether a file has changed, at the cost of one `stat`."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._seen: object = ()

    def happened(self) -> bool:
        """Since the last call. The first call gives True."""
        try:
            found = os.stat(self._path)
            edition: object = found.st_ino, found.st_size, found.st_ctime_ns
        except OSError:
            edition = None
        seen, self._seen = self._seen, edition
        return seen != edition
