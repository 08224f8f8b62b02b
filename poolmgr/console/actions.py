"""Carrying out a change: it is logged, and its result is shown on the page that follows."""

import sys
from collections.abc import Callable
from typing import NamedTuple

from flask import Response, flash, redirect, request, session
from flask.typing import ResponseReturnValue

from poolmgr.console.sampler import DomainSampler
from poolmgr.core.shell import Level
from poolmgr.errors import Error
from poolmgr.runtime.events import Events

_LONGEST = 600  # characters of a message, which travels in the cookie


class Done(NamedTuple):
    message: str
    page: str


class ActionRunner:
    def __init__(self, watch: DomainSampler, tell: Callable[[str], None]) -> None:
        self._watch = watch
        self._tell = tell

    def make(
        self, what: str, change: Callable[[], Done], back: str | Callable[[], str]
    ) -> ResponseReturnValue:
        """A refusal leads `back`: to an address, or to a page that keeps what was typed.

        A script, which has no session, gets the message as text.
        """
        page: str | Callable[[], str]
        try:
            (message, page), refused = change(), False
        except (Error, ValueError) as error:
            message, page, refused = str(error), back, True
        said = (
            f"{request.remote_addr} asked to {what[:_LONGEST]}: {'refused: ' * refused}{message[:_LONGEST]}"
        )
        self._log("warning" if refused else "info", said)
        if "csrf" not in session:
            return Response(f"{message}\n", 409 if refused else 200, mimetype="text/plain")
        flash(message[:_LONGEST], "bad" if refused else "good")
        return page() if callable(page) else redirect(page, 303)

    def forbidden(self, reason: str) -> None:
        self._log("warning", f"{request.remote_addr} asked for {request.path[:_LONGEST]}: refused: {reason}")

    def _log(self, level: Level, message: str) -> None:
        self._tell(message)
        if home := self._watch.last_home:
            events = Events(home.state_dir, sys.maxsize)  # rotating it is left to the supervisor
            events.log(level, "console", message)
            events.file.close()
