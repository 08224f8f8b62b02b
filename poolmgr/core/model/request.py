"""One request, from its arrival to its end."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

from poolmgr.core.dispatch.criteria import Value
from poolmgr.errors import Code, Outcome

if TYPE_CHECKING:
    from poolmgr.core.dispatch.routing import Route
    from poolmgr.core.model.server import Server

BY_BLOCKTIME = -math.inf  # as a deadline: the domain is to set it


class Failure(NamedTuple):
    code: Code
    outcome: Outcome
    message: str


class RouteKey(NamedTuple):
    """Which of a service's queues may take a request."""

    conversational: bool = False
    group: str | None = None
    reserved: bool = False  # those that take only the requests that a drain owes


DEFAULT_ROUTE = RouteKey()


class Request:
    """It waits in `route.queue` while `server` is None, and runs on `server` otherwise."""

    __slots__ = (
        "aim",
        "asked_priority",
        "attempt",
        "awaited",
        "caller",
        "deadline",
        "ended",
        "extras",
        "hops",
        "id",
        "kill_at",
        "payload",
        "priority",
        "queued_at",
        "retries",
        "route",
        "server",
        "service",
        "size",
        "started_at",
        "value",
        "waited",
    )

    id: int
    route: Route
    priority: int
    queued_at: float
    started_at: float
    attempt: int
    kill_at: float  # SVCTIMEOUT, while it runs

    def __init__(
        self,
        service: str,
        payload: Any,
        size: int,
        caller: Any,
        deadline: float = BY_BLOCKTIME,
        priority: int | None = None,
    ) -> None:
        self.service = service
        self.payload = payload
        self.size = size
        self.caller = caller  # the shell's own; None for a `send`
        self.deadline = deadline
        self.asked_priority = priority
        self.aim = DEFAULT_ROUTE
        self.value: Value | None = None  # that it is routed by
        self.extras: dict[str, Any] | None = None  # more of the header, for its server
        self.server: Server | None = None
        self.waited = 0.0
        self.hops = 0
        self.retries = 0
        self.awaited = False  # a server is blocked until it ends
        self.ended = False  # its caller has been answered, though it may still be running

    @property
    def trace(self) -> dict[str, Any]:
        """What ties an event to it. One that was refused at the door has no id."""
        found = {key: it for key, it in (self.extras or {}).items() if key in ("root", "traceparent")}
        number = getattr(self, "id", 0)
        return {"request": number, "root": number} | found if number else found

    @property
    def root(self) -> int:
        """The id of the request from outside that led to this one."""
        root: int = (self.extras or {}).get("root", self.id)
        return root

    @property
    def unstarted(self) -> Outcome:
        """The outcome if it ends before a server begins it: an earlier server may have."""
        return Outcome.UNKNOWN if self.hops or self.retries else Outcome.NOT_RUN
