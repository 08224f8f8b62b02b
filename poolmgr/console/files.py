"""What a run has left on this host: its output and its reports."""

import contextlib
import itertools
import os
from pathlib import Path
from typing import NamedTuple

from flask import Response, send_file
from werkzeug.exceptions import NotFound

from poolmgr.batch.api.request import Request
from poolmgr.batch.execution.output import folder_of
from poolmgr.console.scheduler import LazyScheduler

_SHOWN = 2**16  # bytes of output
_LISTED = 200


class Ending(NamedTuple):
    text: str
    size: int
    is_cut: bool


def end_of_output(desk: LazyScheduler, it: Request) -> Ending | None:
    if _has_run(it):
        with contextlib.suppress(OSError), desk.scheduler.output(it.instance).open("rb") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(0, size - _SHOWN))
            return Ending(file.read(_SHOWN).decode(errors="replace"), size, size > _SHOWN)
    return None


def reports(desk: LazyScheduler, it: Request) -> list[tuple[str, int]]:
    """Names and sizes."""
    folder, found = _folder(desk, it), []
    for path in itertools.islice(folder.rglob("*"), _LISTED if _has_run(it) else 0):
        with contextlib.suppress(OSError):
            if str(path).isprintable() and _is_within(path, folder):
                found.append((path.relative_to(folder).as_posix(), path.stat().st_size))
    return sorted(found)


def send_output(desk: LazyScheduler, it: Request) -> Response:
    path = desk.scheduler.output(it.instance)
    if not (_has_run(it) and path.is_file()):
        raise NotFound(f"request {it.instance} has no output on this host")
    return _download(path)


def send_report(desk: LazyScheduler, it: Request, name: str) -> Response:
    folder = _folder(desk, it)
    with contextlib.suppress(OSError):
        if _has_run(it) and name.isprintable() and _is_within(folder / name, folder):
            return _download(folder / name)
    raise NotFound(f"request {it.instance} has no such report on this host")


def _has_run(it: Request) -> bool:
    """Any file from before is another database's."""
    return bool(it.started) or it.attempt > 1


def _folder(desk: LazyScheduler, it: Request) -> Path:
    return Path(folder_of(desk.batch.storage.output, it.instance)).absolute()


def _is_within(path: Path, folder: Path) -> bool:
    return path.is_file() and path.resolve().is_relative_to(folder.resolve())


def _download(path: Path) -> Response:
    """It is whatever a process wrote, and must not act with the viewer's session."""
    response = send_file(path.absolute(), "application/octet-stream", as_attachment=True)
    response.headers["Content-Security-Policy"] = "sandbox allow-downloads"
    return response
