"""The files that a batch request has left on this host: its output and its reports."""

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

_MAX_OUTPUT_BYTES = 2**16
_MAX_REPORTS = 200


class OutputTail(NamedTuple):
    text: str
    size: int
    is_cut: bool


class RequestFiles:
    def __init__(self, batch: LazyScheduler, request: Request) -> None:
        self._instance = request.instance
        self._output = batch.scheduler.output(request.instance)
        self._folder = Path(folder_of(batch.context.storage.output, request.instance)).absolute()
        # Until the request has run, any file with its number belongs to another database's request.
        self._has_run = bool(request.started) or request.attempt > 1

    def output_tail(self) -> OutputTail | None:
        if self._has_run:
            with contextlib.suppress(OSError), self._output.open("rb") as file:
                size = file.seek(0, os.SEEK_END)
                start = file.seek(max(0, size - _MAX_OUTPUT_BYTES))
                return OutputTail(file.read(_MAX_OUTPUT_BYTES).decode(errors="replace"), size, start > 0)
        return None

    def reports(self) -> list[tuple[str, int]]:
        """Return the name and the size of each report."""
        found = []
        for path in itertools.islice(self._folder.rglob("*"), _MAX_REPORTS if self._has_run else 0):
            with contextlib.suppress(OSError):
                if str(path).isprintable() and self._is_report(path):
                    found.append((path.relative_to(self._folder).as_posix(), path.stat().st_size))
        return sorted(found)

    def send_output(self) -> Response:
        if not (self._has_run and self._output.is_file()):
            raise NotFound(f"request {self._instance} has no output on this host")
        return _download(self._output)

    def send_report(self, name: str) -> Response:
        with contextlib.suppress(OSError):
            if self._has_run and name.isprintable() and self._is_report(self._folder / name):
                return _download(self._folder / name)
        raise NotFound(f"request {self._instance} has no such report on this host")

    def _is_report(self, path: Path) -> bool:
        return path.is_file() and path.resolve().is_relative_to(self._folder.resolve())


def _download(path: Path) -> Response:
    """Send a file in a sandbox. A process wrote it, so it must not be able to use the viewer's session."""
    response = send_file(path.absolute(), "application/octet-stream", as_attachment=True)
    response.headers["Content-Security-Policy"] = "sandbox allow-downloads"
    return response
