"""What an application uses to offer services. Marked functions stay plain to call."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar, overload

from poolmgr.client.calls import serving
from poolmgr.wire import requests

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass
class Marks:
    services: list[tuple[str, Callable[..., Any]]] = field(default_factory=list)
    on_start: list[Callable[..., Any]] = field(default_factory=list)
    on_stop: list[Callable[..., Any]] = field(default_factory=list)
    on_reload: list[Callable[..., Any]] = field(default_factory=list)
    background: list[Callable[..., Any]] = field(default_factory=list)


# A server process runs one program, so what is marked in it is what it serves.
marks = Marks()


@overload
def service(name: Function, /) -> Function: ...
@overload
def service(name: str | None = None) -> Callable[[Function], Function]: ...
def service(name: Any = None) -> Any:
    """Offer a function as a service, under its own name or the one given."""

    def mark(function: Function) -> Function:
        marks.services.append((requests.service(function.__name__ if own_name else name), function))
        return function

    own_name = name is None or callable(name)
    return mark(name) if callable(name) else mark


def on_start(function: Function) -> Function:
    """Run in each server before it is ready, with the words after `--` in CLOPT."""
    marks.on_start.append(function)
    return function


def on_stop(function: Function) -> Function:
    """Run in each server that is stopped in good order, after its last request."""
    marks.on_stop.append(function)
    return function


def on_reload(function: Function) -> Function:
    """Run in each server, between requests, after `poolmgr reload`."""
    marks.on_reload.append(function)
    return function


def background(function: Function) -> Function:
    """Run in a thread of each server, with an Event that is set when it should return.

    An exception in it is a crash of the server.
    """
    marks.background.append(function)
    return function


@dataclass(frozen=True)
class Forward:
    """Returned by a service to pass its request on: that service answers the caller."""

    service: str
    data: Any = None

    def __post_init__(self) -> None:
        requests.service(self.service)


@dataclass(frozen=True)
class RequestInfo:
    service: str
    priority: int
    id: int  # the same after a forward or a retry
    deadline: float | None  # in time.monotonic() seconds


def current_request() -> RequestInfo:
    """The request that the running service was called with."""
    header = serving.get()
    if header is None:
        raise RuntimeError("current_request() was called outside a service")
    return RequestInfo(header["service"], header["priority"], header["request"], header["deadline"])
