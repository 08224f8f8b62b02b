"""Keeps the servers' latest tracebacks for the domain's owner, since the event log leaves out a burst."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping
from time import monotonic
from typing import Any, NamedTuple

from poolmgr.core.domain import Domain
from poolmgr.core.shell import ServerView
from poolmgr.core.values import Exit, Operation, Phase
from poolmgr.runtime.status_page import MAX_DETAIL

_MAX_KEPT = 500
_MAX_SHOWN = 10
_MAX_TITLE = 300


class _Traceback(NamedTuple):
    time: float
    requests: set[int]  # the ids of the requests that failed, and of the outside ones that led to them
    text: str


class Tracebacks:
    def __init__(self, domain: Domain) -> None:
        self._domain = domain
        self._kept: deque[_Traceback] = deque(maxlen=_MAX_KEPT)

    def note_service_error(self, message: str, fields: Mapping[str, Any]) -> None:
        """Keep the traceback of a `service_error` event."""
        if detail := fields.get("detail"):
            self._keep(_text(message, detail), [fields])

    def note_exit(self, server: ServerView, ending: Exit) -> None:
        """Keep the stack or last output of a crashed server, for each request that it was running."""
        if ending.detail and not ending.clean:
            text = _text(f"{server} {ending.cause}", ending.detail)
            self._keep(text, [request.trace for request in self._domain.running(server).values()])

    def of_request(self, request: int, servers: Iterable[ServerView]) -> Operation:
        """Return the tracebacks of a request and of the calls that it made, oldest first."""
        return self._latest(lambda kept: request in kept.requests, servers)

    def since(self, time: float, servers: Iterable[ServerView]) -> Operation:
        """Return the tracebacks since a time of the monotonic clock, oldest first."""
        return self._latest(lambda kept: kept.time >= time, servers)

    def _latest(self, is_wanted: Callable[[_Traceback], bool], servers: Iterable[ServerView]) -> Operation:
        # After SVCTIMEOUT, the caller gets its error a moment before the killed server gives its stack.
        for server in list(servers):
            while server.phase is Phase.KILLED and self._domain.running(server):
                yield
        return list(dict.fromkeys(kept.text for kept in self._kept if is_wanted(kept)))[-_MAX_SHOWN:]

    def _keep(self, text: str, traces: Iterable[Mapping[str, Any]]) -> None:
        requests = {trace[key] for trace in traces for key in ("request", "root") if key in trace}
        self._kept.append(_Traceback(monotonic(), requests, text))


def _text(title: str, detail: str) -> str:
    first_line = title[:_MAX_TITLE].partition("\n")[0]
    return f"server {first_line}\n{detail[-MAX_DETAIL:].rstrip()}"
