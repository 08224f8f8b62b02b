"""Where a run's output is kept: in a file on the host that ran it."""

import contextlib
import os
import re
import shutil
from datetime import UTC, datetime
from pathlib import Path

_SHELF = 1000  # files in a subfolder
_EARLIER = "earlier"


def path_of(folder: str, instance: int) -> str:
    return f"{folder}/{instance // _SHELF}/{instance}.log"


def folder_of(folder: str, instance: int) -> str:
    """For the reports that it writes."""
    return f"{folder}/{instance // _SHELF}/{instance}"


def posted_list_of(folder: str, instance: int) -> str:
    """The file that lists what the run has posted."""
    return f"{folder_of(folder, instance)}.posted"


def highest_instance(folder: str) -> int:
    """Of those that have files here, or else 0."""
    for shelf in sorted(_numbers_in(folder), reverse=True):
        if instances := [it for it in _numbers_in(f"{folder}/{shelf}") if it // _SHELF == shelf]:
            return max(instances)
    return 0


def _numbers_in(folder: str) -> set[int]:
    try:
        return {
            int(it[1]) for name in os.listdir(folder) if (it := re.fullmatch(r"([0-9]{1,18})(\.log)?", name))
        }
    except OSError:
        return set()


def is_reused(folder: str, instance: int) -> bool:
    """Whether the files of an earlier run with this number have been set aside."""
    return any(Path(folder, _EARLIER).glob(f"{instance}-*"))


def open_log(folder: str, instance: int, *, first: bool) -> int:
    """A descriptor that appends to the run's output. `first` is for a request's first attempt."""
    if first:
        _set_aside(folder, instance)
    path, flags = path_of(folder, instance), os.O_WRONLY | os.O_CREAT | os.O_APPEND
    try:
        return os.open(path, flags, 0o666)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        return os.open(path, flags, 0o666)


def _set_aside(folder: str, instance: int) -> None:
    """Files that have this number already are from a run that the database has lost, as by a restore."""
    paths = [folder_of(folder, instance) + suffix for suffix in ("", ".log", ".progress", ".posted")]
    if earlier := [path for path in paths if os.path.lexists(path)]:
        aside = f"{folder}/{_EARLIER}/{instance}-{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}"
        os.makedirs(aside)
        for path in earlier:
            shutil.move(path, aside)


def write_progress(folder: str, instance: int, text: str | None) -> None:
    """None removes it."""
    path = Path(path_of(folder, instance)).with_suffix(".progress")
    with contextlib.suppress(OSError):
        if text is None:
            path.unlink()
        else:
            path.with_suffix(".new").write_text(text, "utf-8")
            path.with_suffix(".new").rename(path)


def read_progress(folder: str, instance: int) -> str | None:
    try:
        return Path(path_of(folder, instance)).with_suffix(".progress").read_text("utf-8", "replace")
    except OSError:
        return None


def remove(folder: str, instance: int) -> None:
    write_progress(folder, instance, None)
    shutil.rmtree(folder_of(folder, instance), ignore_errors=True)
    for path in (posted_list_of(folder, instance), path_of(folder, instance)):
        with contextlib.suppress(OSError):
            os.unlink(path)


def next_shelf(folder: str, last: int, cutoff: float) -> tuple[int, list[int]]:
    """The subfolder after `last`, going round, and its instances whose files are from before `cutoff`."""
    try:
        shelves = sorted(int(name) for name in os.listdir(folder) if name.isascii() and name.isdigit())
        shelf = next((number for number in shelves if number > last), shelves[0]) if shelves else 0
        files = list(Path(folder, str(shelf)).iterdir())
        if not files and shelf < shelves[-1]:
            os.rmdir(f"{folder}/{shelf}")
        logs = [file for file in files if re.fullmatch(r"[0-9]{1,18}\.log", file.name)]
        instances = [int(file.stem) for file in logs if file.stat().st_mtime < cutoff]
        return shelf, [instance for instance in instances if instance // _SHELF == shelf]
    except OSError:
        return last + 1, []
