"""Where a run's output is kept: in a file on the host that ran it."""

import contextlib
import os
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

_SHELF = 1000  # files in a subfolder


def path_of(folder: str, instance: int) -> str:
    return f"{folder}/{instance // _SHELF}/{instance}.log"


def folder_of(folder: str, instance: int) -> str:
    """For the reports that it writes."""
    return f"{folder}/{instance // _SHELF}/{instance}"


@contextlib.contextmanager
def captured(folder: str, instance: int, *, afresh: bool) -> Iterator[None]:
    """All that this process and its children write to standard output and standard error."""
    path = path_of(folder, instance)
    if afresh and os.path.isdir(reports := folder_of(folder, instance)):  # another database's
        shutil.rmtree(reports)
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_TRUNC * afresh
    try:
        log = os.open(path, flags, 0o666)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        log = os.open(path, flags, 0o666)
    streams, saved = (sys.stdout, sys.stderr), {fd: os.dup(fd) for fd in (1, 2)}
    for fd in saved:
        os.dup2(log, fd)
    os.close(log)
    try:
        yield
    finally:
        sys.stdout, sys.stderr = streams
        for stream in streams:
            with contextlib.suppress(OSError, ValueError):
                stream.flush()
        for fd, original in saved.items():
            os.dup2(original, fd)
            os.close(original)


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
    with contextlib.suppress(OSError):
        os.unlink(path_of(folder, instance))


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
