"""Runs a change that a user has asked for, logs it, and shows its result on the next page."""

import sys
from collections.abc import Callable
from typing import NamedTuple

from flask import Response, flash, redirect, request, session
from flask.typing import ResponseReturnValue

from poolmgr.console.sampler import DomainSampler
from poolmgr.errors import Error
from poolmgr.runtime.events import Events, get_logger

_MAX_MESSAGE = 600  # characters; the message travels in the session cookie

Page = str | Callable[[], str]  # an address, or a function that renders a form with what was typed


class ActionResult(NamedTuple):
    message: str
    page: Page


class ActionRunner:
    def __init__(self, sampler: DomainSampler, write_log: Callable[[str], None]) -> None:
        self._sampler = sampler
        self._logger = get_logger(write_log)

    def run(self, what: str, change: Callable[[], ActionResult], back: Page) -> ResponseReturnValue:
        """Run the change. If it is refused, go `back`. A script, which has no session, gets plain text."""
        try:
            (message, page), refused = change(), False
        except (Error, ValueError) as error:
            message, page, refused = str(error), back, True
        message = message[:_MAX_MESSAGE]
        self._log(f"asked to {what[:_MAX_MESSAGE]}", message, refused=refused)
        if "csrf" not in session:
            return Response(f"{message}\n", 409 if refused else 200, mimetype="text/plain")
        flash(message, "bad" if refused else "good")
        return page() if callable(page) else redirect(page, 303)

    def log_forbidden(self, reason: str) -> None:
        self._log(f"asked for {request.path[:_MAX_MESSAGE]}", reason, refused=True)

    def _log(self, asked: str, result: str, *, refused: bool) -> None:
        level = "warning" if refused else "info"
        message = f"{request.remote_addr} {asked}: {'refused: ' * refused}{result}"
        getattr(self._logger, level)("console", message=message)
        if directory := self._sampler.last_directory:
            events = Events(directory.state_dir, sys.maxsize)  # only the supervisor rotates this log
            events.log(level, "console", message)
            events.file.close()
