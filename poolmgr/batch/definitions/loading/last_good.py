"""A copy of the batch file's last good version, which is used while the file has a mistake.

The copy is beside the file, where every user of the file can find it. If that folder cannot be written, it is
in the user's runtime folder. The file may hold passwords, so the copy is never easier to read than the file.

A second hidden file lists the domains that use the batch file. While one of them runs, a change of a database
or of `output` counts as a mistake, since servers that restarted would otherwise disagree with the rest.
"""

import contextlib
import hashlib
import os
import stat
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from poolmgr.batch.definitions.loading.storage import read_storage
from poolmgr.batch.definitions.model.storage import StorageConfig
from poolmgr.config.files import Unreadable, read_text
from poolmgr.errors import Error
from poolmgr.runtime.directory import RuntimeDir, is_private, user_folder

if TYPE_CHECKING:
    from poolmgr.batch.definitions.model.definitions import Definitions

T = TypeVar("T")
_COPY, _DOMAINS = "last-good", "in-use"  # the suffixes of the two hidden files


def notice(path: str, mistake: Error) -> str:
    return f"warning: using the last good version of {path}, until this is corrected:\n{mistake}"


def read(path: str, check: Callable[["Definitions"], object] | None = None) -> "Definitions":
    """Read the file as it is now, and save it as the last good version. Raise Error if it has a mistake.

    A server passes its own `check`, which may raise Error too.
    """
    text = _text_of(path)
    definitions = _parse_edit(path, text)
    if check:
        check(definitions)
    # A command must not save a version that drops an agent, whose server could then not restart.
    if text is not None and (check or text == _load(path, _COPY) or _keeps_agents(definitions, path)):
        _save(path, _COPY, text)
    return definitions


def read_copy(path: str) -> "Definitions | None":
    """Return the last good version, if there is one."""
    return _from_copy(path, _parse)


def storage_to_use(path: str) -> tuple[StorageConfig, Error | None]:
    """Return the databases and the output folder to use, and the file's mistake if they are the copy's.

    An edited file is checked whole, since a mistake such as a wrong indent can hide its `database`.
    """
    if _load(path, _COPY) not in (None, text := _text_of(path)):
        try:
            return _parse_edit(path, text).storage, None
        except Error as mistake:
            if storage := _from_copy(path, read_storage):
                return storage, mistake
    return read_storage(path), None


def mark_in_use(storage: StorageConfig, domain_folder: str) -> None:
    """Record that a domain uses the last good version's storage. The record lapses when the domain stops."""
    if _from_copy(storage.file, read_storage) == storage and (boot := _boot_id(domain_folder)):
        _save(storage.file, _DOMAINS, "\n".join(sorted({boot, *_running_domains(storage.file)})))


def check_same_storage(old: StorageConfig, new: StorageConfig) -> None:
    for key, was, now in (
        ("database", old.database, new.database),
        ("application_database", old.application, new.application),
        ("output", old.output, new.output),
    ):
        if was != now:
            raise Error(
                f"{new.file}: `{key}` has changed, but the databases and `output` change only at a shutdown; "
                "undo the edit, or shut the domain down and boot it again"
            )


def _parse_edit(path: str, text: str | None) -> "Definitions":
    # An empty file is valid, but a save on a full disk leaves one too, and it names the default database.
    if text == "" and _load(path, _COPY):
        raise Error(f"{path} has become empty; if that is meant, put a comment in it")
    definitions = _parse(path, text=text)
    # A booting server saves the copy and then lists its domain, so the list must be read first.
    if _running_domains(path) and (storage := _from_copy(path, read_storage)):
        check_same_storage(storage, definitions.storage)
    return definitions


def _parse(path: str, *, text: str | None) -> "Definitions":
    from poolmgr.batch.definitions.loading import load  # a runner seldom needs this large import

    return load.read(path, text=text)


def _from_copy(path: str, parse: Callable[..., T]) -> T | None:
    if (text := _load(path, _COPY)) is not None:
        with contextlib.suppress(Error):
            return parse(path, text=text)
    return None


def _keeps_agents(new: "Definitions", path: str) -> bool:
    """Tell whether an edit leaves every agent defined. A command cannot tell which of them are running."""
    if (old := read_copy(path)) is None or old.storage != new.storage:
        return True
    return new.agents.keys() >= old.agents.keys() if old.agents else not new.agents


def _running_domains(path: str) -> list[str]:
    boots = (_load(path, _DOMAINS) or "").splitlines()
    return [boot for boot in boots if boot == _boot_id(boot.partition(" ")[2])]


def _boot_id(folder: str) -> str | None:
    """Identify the current boot of the domain with this runtime folder. Return None if it is not running."""
    domain = RuntimeDir(folder, "", "", "")
    with contextlib.suppress(OSError):
        if domain.is_running():
            return f"{os.stat(domain.control).st_mtime_ns} {folder}"
    return None


def _text_of(path: str | Path) -> str | None:
    try:
        return read_text(os.fspath(path))
    except Unreadable:
        return None


def _locations(path: str, suffix: str) -> tuple[Path, Path]:
    file = Path(os.path.abspath(path))
    digest = hashlib.sha256(bytes(file)).hexdigest()[:16]
    return file.with_name(f".{file.name}.{suffix}"), user_folder(os.geteuid()) / f"{digest}.{suffix}"


def _load(path: str, suffix: str) -> str | None:
    """Return the text of a hidden file. If it is in both locations, the newer one counts."""
    found = []
    for hidden in _locations(path, suffix):
        with contextlib.suppress(OSError):
            if _is_trusted(hidden, path) and (text := _text_of(hidden)) is not None:
                found.append((hidden.stat().st_mtime_ns, text))
    return max(found)[1] if found else None


def _is_trusted(hidden: Path, path: str) -> bool:
    """Tell whether a hidden file's owner could have changed the batch file. A copy names commands to run."""
    folder = Path(os.path.abspath(path)).parent
    if hidden.parent == folder and not folder.stat().st_mode & stat.S_ISVTX:
        return True
    owner = hidden.lstat().st_uid
    return owner in (0, os.geteuid()) or owner == os.stat(path).st_uid


def _save(path: str, suffix: str, text: str) -> None:
    beside, private = _locations(path, suffix)
    try:
        original = os.stat(path)
        is_current = _text_of(beside) == text and _is_trusted(beside, path)
        if not is_current or beside.stat().st_mode & ~original.st_mode & 0o066:
            _write(beside, text, original)
    except OSError:
        with contextlib.suppress(OSError):  # the file itself is good, so the work can go on
            private.parent.mkdir(0o755, exist_ok=True)
            if is_private(private.parent, os.geteuid()):
                _write(private, text, None)


def _write(hidden: Path, text: str, original: os.stat_result | None) -> None:
    """Replace a hidden file atomically. Other users may read it only if they may read the original."""
    fd, name = tempfile.mkstemp(prefix=f"{hidden.name}.", dir=hidden.parent)
    try:
        with open(fd, "w", encoding="utf-8", errors="replace") as file:
            if original:
                if original.st_mode & 0o044 == 0o044:
                    os.fchmod(fd, 0o644)
                with contextlib.suppress(PermissionError):
                    os.fchown(fd, original.st_uid if os.geteuid() == 0 else -1, original.st_gid)
                    os.fchmod(fd, 0o600 | original.st_mode & 0o044)
            file.write(text)
            file.flush()
            os.fsync(fd)
        os.replace(name, hidden)
    finally:
        Path(name).unlink(missing_ok=True)
