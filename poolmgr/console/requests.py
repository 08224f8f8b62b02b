"""The pages that list, show, submit and control batch requests, and serve their output and reports."""

import contextlib
import itertools
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from flask import Blueprint, Response, render_template, request, send_file, url_for
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import BadRequest, HTTPException, NotFound

from poolmgr.batch.api.request import Request, descendants, has_run, to_datetime
from poolmgr.batch.definitions.calendars.times import parse_time
from poolmgr.batch.execution.output import folder_of
from poolmgr.batch.rules.status import ACTIONS, Status
from poolmgr.batch.timings import report
from poolmgr.console.actions import ActionResult, ActionRunner
from poolmgr.console.scheduler import LazyScheduler
from poolmgr.errors import Error
from poolmgr.store.backend import Unavailable

_PAGE_SIZE = 50
_ACTIONS = "hold", "release", "cancel", "restart", "resend"
_MAX_INSTANCE = 2**63 - 1
_MAX_OUTPUT_BYTES = 2**16
_MAX_REPORTS = 200


def blueprint(batch: LazyScheduler, actions: ActionRunner) -> Blueprint:
    requests = Blueprint("requests", __name__, url_prefix="/batch")
    requests.add_app_template_global(_actions, "actions")

    def existing(instance: int) -> Request:
        scheduler = batch.scheduler
        with _errors_as(NotFound):
            return scheduler.get(instance)

    @requests.get("/")
    def listing() -> str:
        filters = _filled_in(request.args, "status", "name", "user", "server")
        before, scheduler = request.args.get("before", type=int), batch.scheduler
        with _errors_as(BadRequest):
            last = None if before is None else max(0, min(before, _MAX_INSTANCE))
            found = scheduler.requests(**filters, limit=_PAGE_SIZE + 1, before=last)
        rows = [(0, row) for row in found[:_PAGE_SIZE]]
        paging = {
            "before": before,
            "older": found[_PAGE_SIZE - 1].instance if len(found) > _PAGE_SIZE else None,
        }
        return render_template("requests.html", rows=rows, filters=filters, statuses=Status, **paging)

    @requests.get("/<int:instance>")
    def detail(instance: int) -> str:
        run = existing(instance)
        timings: list[report.TimingLine] = []
        with batch.context.monitor() as monitor:
            items = list(descendants(run, monitor.get))
            with contextlib.suppress(Error):
                timings = report.detail(monitor.records, instance)
        files = RequestFiles(batch, run)
        return render_template("request.html", run=run, items=items, timings=timings, files=files)

    @requests.get("/<int:instance>/output")
    def output(instance: int) -> ResponseReturnValue:
        return RequestFiles(batch, existing(instance)).send_output()

    @requests.get("/<int:instance>/reports/<path:name>")
    def download(instance: int, name: str) -> ResponseReturnValue:
        return RequestFiles(batch, existing(instance)).send_report(name)

    @requests.post(f"/<int:instance>/<any({', '.join(_ACTIONS)}):action>")
    def perform(instance: int, action: str) -> ResponseReturnValue:
        page = url_for(".detail", instance=instance)

        def change() -> ActionResult:
            after: Request = getattr(batch.scheduler, action)(instance)
            state = after.distribution if action == "resend" and after.distribution else after.status
            return ActionResult(f"{after.name} ({instance}) is now {state}", page)

        return actions.run(f"{action} request {instance}", change, page)

    @requests.get("/submit")
    def form() -> str:
        return render_template("submit.html", definitions=batch.context.definitions)

    @requests.post("/submit")
    def submit() -> ResponseReturnValue:
        name, params = request.form["name"], request.form.get("params", "")
        when = request.form.get("at", "").strip()
        given = _filled_in(request.form, "user", "run_control", "server")

        def change() -> ActionResult:
            values = _parse_params(params)
            at = to_datetime(parse_time(when, None, time.time())) if when else None
            instance = batch.scheduler.submit(name, values, at=at, **given)
            return ActionResult(f"{name} is request {instance}", url_for(".detail", instance=instance))

        return actions.run(f"submit {name}", change, form)

    return requests


@contextlib.contextmanager
def _errors_as(http_error: type[HTTPException]) -> Iterator[None]:
    """Blame the user's input for an error in the block, unless the database is unavailable."""
    try:
        yield
    except Unavailable:
        raise
    except (Error, ValueError) as error:
        raise http_error(str(error)) from None


def _filled_in(fields: Mapping[str, str], *keys: str) -> dict[str, Any]:
    return {key: text for key in keys if (text := fields.get(key, "").strip())}


def _actions(run: Request, items: Sequence[tuple[int, Request]] = ()) -> list[str]:
    stored = Status.QUEUED if run.status is Status.BLOCKED else run.status
    unposted = any(item.distribution == "Not Posted" for _, item in [(0, run), *items])
    return [action for action in _ACTIONS if stored in ACTIONS.get(action, ())] + ["resend"] * unposted


def _parse_params(text: str) -> dict[str, str]:
    """Parse KEY=VALUE lines. An error is logged, so it does not quote a line, which may hold a secret."""
    params = {}
    for number, line in enumerate(text.splitlines(), 1):
        key, equals, value = line.partition("=")
        if key.strip() and equals:
            params[key.strip()] = value
        elif line.strip():
            raise Error(f"line {number} of the parameters is not KEY=VALUE")
    return params


class OutputTail(NamedTuple):
    text: str
    size: int
    is_cut: bool


class RequestFiles:
    def __init__(self, batch: LazyScheduler, request: Request) -> None:
        self._instance = request.instance
        self._output = batch.scheduler.output(request.instance)
        self._folder = Path(folder_of(batch.context.storage.output, request.instance)).absolute()
        self._has_run = has_run(request)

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
