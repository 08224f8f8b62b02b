"""The pages of batch requests, and what an operator can do to one."""

import contextlib
import time
from collections.abc import Sequence

from flask import Blueprint, render_template, request, url_for
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import BadRequest, NotFound

from poolmgr.batch.api.request import Request, descendants, to_datetime
from poolmgr.batch.definitions.calendars.times import parse_time
from poolmgr.batch.rules.status import ACTIONS, Status
from poolmgr.batch.timings import report
from poolmgr.console import files
from poolmgr.console.actions import ActionRunner, Done
from poolmgr.console.scheduler import LazyScheduler
from poolmgr.errors import Error
from poolmgr.store.backend import Unavailable

_PAGE = 50
_ACTIONS = "hold", "release", "cancel", "restart", "resend"
_FILTERS = "status", "name", "user", "server"
_LAST_INSTANCE = 2**63 - 1


def pages(desk: LazyScheduler, changes: ActionRunner) -> Blueprint:
    requests = Blueprint("requests", __name__, url_prefix="/batch")
    requests.add_app_template_global(_actions, "actions")

    def existing(instance: int) -> Request:
        scheduler = desk.scheduler
        try:
            return scheduler.get(instance)
        except Unavailable:
            raise
        except Error as error:
            raise NotFound(str(error)) from None

    @requests.get("/")
    def listing() -> str:
        filters = {key: text for key in _FILTERS if (text := request.args.get(key, "").strip())}
        before, scheduler = request.args.get("before", type=int), desk.scheduler
        try:
            found = scheduler.requests(
                status=filters.get("status", ()),
                name=filters.get("name"),
                user=filters.get("user"),
                server=filters.get("server"),
                limit=_PAGE + 1,
                before=None if before is None else max(0, min(before, _LAST_INSTANCE)),
            )
        except Unavailable:
            raise
        except (Error, ValueError) as error:
            raise BadRequest(str(error)) from None
        older = found[_PAGE - 1].instance if len(found) > _PAGE else None
        return render_template(
            "requests.html",
            rows=[(0, it) for it in found[:_PAGE]],
            filters=filters,
            statuses=Status,
            before=before,
            older=older,
        )

    @requests.get("/<int:instance>")
    def detail(instance: int) -> str:
        it = existing(instance)
        timings: list[report.TimingLine] = []
        with desk.batch.monitor() as monitor:
            items = list(descendants(it, monitor.get))
            with contextlib.suppress(Error):
                timings = report.detail(monitor.records, instance)
        return render_template(
            "request.html",
            it=it,
            items=items,
            timings=timings,
            output=files.end_of_output(desk, it),
            reports=files.reports(desk, it),
        )

    @requests.get("/<int:instance>/output")
    def output(instance: int) -> ResponseReturnValue:
        return files.send_output(desk, existing(instance))

    @requests.get("/<int:instance>/reports/<path:name>")
    def download(instance: int, name: str) -> ResponseReturnValue:
        return files.send_report(desk, existing(instance), name)

    @requests.post(f"/<int:instance>/<any({', '.join(_ACTIONS)}):action>")
    def perform(instance: int, action: str) -> ResponseReturnValue:
        page = url_for(".detail", instance=instance)

        def change() -> Done:
            after: Request = getattr(desk.scheduler, action)(instance)
            state = after.distribution if action == "resend" and after.distribution else after.status
            return Done(f"{after.name} ({instance}) is now {state}", page)

        return changes.make(f"{action} request {instance}", change, page)

    @requests.get("/submit")
    def form() -> str:
        return render_template("submit.html", definitions=desk.batch.definitions)

    @requests.post("/submit")
    def submit() -> ResponseReturnValue:
        name, params = request.form["name"], request.form.get("params", "")
        given = {
            key: text
            for key in ("at", "user", "run_control", "server")
            if (text := request.form.get(key, "").strip())
        }

        def change() -> Done:
            instance = desk.scheduler.submit(
                name,
                _params(params),
                at=to_datetime(parse_time(given["at"], None, time.time())) if "at" in given else None,
                user=given.get("user"),
                run_control=given.get("run_control"),
                server=given.get("server"),
            )
            return Done(f"{name} is request {instance}", url_for(".detail", instance=instance))

        return changes.make(f"submit {name}", change, form)

    return requests


def _actions(it: Request, items: Sequence[tuple[int, Request]] = ()) -> list[str]:
    stored = Status.QUEUED if it.status is Status.BLOCKED else it.status
    unposted = any(each.distribution == "Not Posted" for _, each in [(0, it), *items])
    return [action for action in _ACTIONS if stored in ACTIONS.get(action, ())] + ["resend"] * unposted


def _params(text: str) -> dict[str, str]:
    """A refusal is logged, so it does not quote what may be a secret."""
    params = {}
    for number, line in enumerate(text.splitlines(), 1):
        key, equals, value = line.partition("=")
        if key.strip() and equals:
            params[key.strip()] = value
        elif line.strip():
            raise Error(f"line {number} of the parameters is not KEY=VALUE")
    return params
