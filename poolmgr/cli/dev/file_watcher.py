"""Notices saves of an application's Python files, and of other files that are named.

An event from the system only prompts a scan, which is compared with the last. So it does not matter how an
editor saves, and no save is lost while the set of watched folders changes.
"""

import contextlib
import os
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from poolmgr.cli.output import warn
from poolmgr.errors import Error

_SKIPPED_NAMES = frozenset({"__pycache__", "node_modules", "site-packages"})
_SKIPPED_IF_HOLDING = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")
_POLL_MS = 100
_GROUPING_MS = 300  # the longest that a steady flow of events delays a scan
_MAX_REWRITES = 3  # restarts in a row during which a file changes, before it counts as the application's


class _Version(NamedTuple):
    stamp: tuple[int, int, int]
    content: int  # a hash


class FileWatcher:
    def __init__(self) -> None:
        self._roots: set[str] = set()
        self._named: set[str] = set()
        self._state_dir = ""
        self._versions: dict[str, _Version] = {}
        self._folders: set[str] = set()
        self._events: Generator[set[tuple[Any, str]], None, None] | None = None
        self._rewrites: Counter[str] = Counter()

    def watch(self, roots: Iterable[str], named: Iterable[str], state_dir: str) -> None:
        """Watch the Python files under `roots`, and the `named` files. Newly watched files are not saves."""
        earlier = self._versions
        unreported = self._scan()
        self._roots, self._named = set(map(os.path.realpath, roots)), set(named)
        self._state_dir = state_dir and os.path.realpath(state_dir)
        self._scan()
        self._versions = {
            path: version
            for path, version in (self._versions | earlier).items()
            if (path in earlier if path in unreported else path in self._versions)
        }

    def poll(self) -> set[str]:
        """Wait briefly, and return the files that have been saved, created or deleted."""
        import watchfiles  # It is slow to load, and `poolmgr --help` imports every command.

        is_new = self._events is None
        self._events = self._events or watchfiles.watch(
            *self._folders,
            watch_filter=None,
            debounce=_GROUPING_MS,
            rust_timeout=_POLL_MS,
            yield_on_timeout=True,
            recursive=False,
            ignore_permission_denied=True,
        )
        try:
            events = next(self._events)
        except FileNotFoundError:  # A folder has gone since the last scan.
            self.close()
            return self._scan()
        except OSError as error:
            raise Error(f"cannot watch the application's files: {error}") from None
        return self._scan() if is_new or any(self._matters(path) for _, path in events) else set()

    def saved_during_restart(self) -> set[str]:
        """Return the files whose text has just changed, except those that the application itself writes."""
        earlier = self._versions
        changed = {path for path in self._scan() if _content(earlier, path) != _content(self._versions, path)}
        self._rewrites = Counter({path: self._rewrites[path] + 1 for path in changed})
        for path, count in self._rewrites.items():
            if count == _MAX_REWRITES:
                warn(
                    f"{os.path.relpath(path)} changes during every restart, so that no longer causes another"
                )
        return {path for path in changed if self._rewrites[path] < _MAX_REWRITES}

    def close(self) -> None:
        if self._events is not None:
            self._events.close()
            self._events = None

    def _matters(self, path: str) -> bool:
        is_folder = path in self._folders or os.path.isdir(path)
        return is_folder or path.endswith(".py") or any(path in _spellings(it) for it in self._named)

    def _scan(self) -> set[str]:
        """Bring the folders and the files' versions up to date. Return the files that differ."""
        folders: set[str] = set()
        files = self._named.union(*(self._sources(root, folders) for root in self._roots))
        for path in files:
            if path in self._named or os.path.islink(path):
                folders.update(filter(os.path.isdir, map(os.path.dirname, _spellings(path))))
        if folders != self._folders:
            self._folders = folders
            self.close()
        earlier, self._versions = self._versions, {}
        for path in files:
            with contextlib.suppress(OSError):
                self._versions[path] = _version(path, earlier.get(path))
        return {path for path, _ in earlier.items() ^ self._versions.items()}

    def _sources(self, folder: str, seen: set[str]) -> Iterator[str]:
        """Yield the Python files under a folder, and add each folder that is searched to `seen`."""
        if folder in seen or not os.path.isdir(folder):
            return
        seen.add(folder)
        with contextlib.suppress(OSError):
            for entry in list(os.scandir(folder)):
                if entry.name.startswith(".") or entry.name in _SKIPPED_NAMES:
                    continue
                if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
                    if self._may_hold_sources(entry):
                        yield from self._sources(os.path.realpath(entry), seen)
                elif entry.name.endswith(".py") and os.path.isfile(entry):
                    yield entry.path

    def _may_hold_sources(self, folder: os.DirEntry[str]) -> bool:
        def holds(name: str) -> bool:
            return os.path.exists(os.path.join(folder, name))

        if folder.path == self._state_dir or any(map(holds, _SKIPPED_IF_HOLDING)):
            return False
        return not folder.is_symlink() or holds("__init__.py")


def _spellings(path: str) -> set[str]:
    """Return the paths that an event for a file can have: its own and, for a symlink, its target's."""
    folder, name = os.path.split(path)
    return {os.path.join(os.path.realpath(folder), name), os.path.realpath(path)}


def _version(path: str, known: _Version | None) -> _Version:
    status = os.stat(path)
    stamp = status.st_ino, status.st_size, status.st_mtime_ns
    if known is not None and known.stamp == stamp:
        return known
    return _Version(stamp, hash(Path(path).read_bytes()) if os.path.isfile(path) else 0)


def _content(versions: dict[str, _Version], path: str) -> int | None:
    return versions[path].content if path in versions else None
