"""The web application: its pages put together, /metrics and /health."""

import threading
from collections.abc import Callable
from datetime import datetime
from http import HTTPStatus

from flask import Flask, Response, render_template, request
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException

from poolmgr.batch.api.request import format_time, summarize, to_datetime
from poolmgr.batch.views.agent_status import format_use
from poolmgr.console import access, agents, pools, requests
from poolmgr.console.actions import ActionRunner
from poolmgr.console.metrics import CONTENT_TYPE, exposition
from poolmgr.console.sampler import DomainSampler
from poolmgr.console.scheduler import LazyScheduler
from poolmgr.errors import Error
from ubb.durations import format_duration

_LARGEST_FORM = 2**18


def application(
    watch: DomainSampler, desk: LazyScheduler, token: str, tell: Callable[[str], None], *, read_only: bool
) -> Flask:
    """It starts the sampling. `tell` is given a line for each change."""
    app = Flask(__name__)
    app.config["MAX_CONTENT_LENGTH"] = _LARGEST_FORM
    app.jinja_options = {"trim_blocks": True, "lstrip_blocks": True, "finalize": _dashed}
    app.jinja_env.filters.update(shown=_shown, remark=summarize, use=format_use, duration=format_duration)
    app.jinja_env.globals["running_domain"] = lambda: _running(watch)
    app.jinja_env.globals["batch_warning"] = desk.warning
    changes = ActionRunner(watch, tell)
    access.guard(app, token, changes.forbidden, read_only=read_only)
    for pages in (pools.pages(watch, changes), requests.pages(desk, changes), agents.pages(desk, changes)):
        app.register_blueprint(pages)

    @app.get("/metrics")
    def metrics() -> Response:
        return Response(exposition(watch.status()), content_type=CONTENT_TYPE)

    @app.get("/health")
    def health() -> ResponseReturnValue:
        status = watch.status()
        state = status["state"] if status else "down"
        return {"state": state}, HTTPStatus.OK if state == "running" else HTTPStatus.SERVICE_UNAVAILABLE

    @app.errorhandler(HTTPException)
    def refuse(error: HTTPException) -> ResponseReturnValue:
        message = (
            f"The field {error.args[0]} is missing." if isinstance(error, KeyError) else error.description
        )
        if request.authorization:
            return Response(f"{message}\n", error.code, mimetype="text/plain")
        return render_template("error.html", title=error.name, message=message), error.code or 500

    @app.errorhandler(Error)
    def fail(error: Error) -> ResponseReturnValue:
        page = render_template("error.html", title="No batch scheduler to show", message=str(error))
        return page, HTTPStatus.SERVICE_UNAVAILABLE

    threading.Thread(target=watch.run, name="watch", daemon=True).start()
    return app


def _running(watch: DomainSampler) -> tuple[str | None, str | None]:
    """The domain's name, or else why there is none."""
    try:
        return watch.home().name, None
    except Error as error:
        return None, str(error)


def _dashed(value: object) -> object:
    return "-" if value is None else value


def _shown(when: datetime | float | None) -> str | None:
    return None if when is None else format_time(when if isinstance(when, datetime) else to_datetime(when))
