"""What an application uses to offer services. Marked functions stay plain to call."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, overload

from poolmgr.client.call import Route, serving
from poolmgr.wire import headers
from poolmgr.wire.codec import Malformed, encode

if TYPE_CHECKING:
    from poolmgr.client.blocking import Client
    from poolmgr.client.conversation import Conversation
    from poolmgr.runtime.spawn_request import SpawnRequest

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass
class ServiceRegistry:
    services: list[tuple[str, Callable[..., Any]]] = field(default_factory=list)
    on_start: list[Callable[..., Any]] = field(default_factory=list)
    on_stop: list[Callable[..., Any]] = field(default_factory=list)
    on_reload: list[Callable[..., Any]] = field(default_factory=list)
    background: list[Callable[..., Any]] = field(default_factory=list)

    # For `poolmgr.atmi`.
    on_thread_start: list[Callable[[], Any]] = field(default_factory=list)
    on_thread_stop: list[Callable[[], Any]] = field(default_factory=list)
    routines: dict[str, Callable[..., Any]] = field(default_factory=dict)  # offered only if they are named
    advertised: dict[str, str] = field(default_factory=dict)  # services and their routines, while it starts
    order: "SpawnRequest | None" = None
    serve: Callable[[], None] | None = None  # lives the server's whole life, from within its program
    loading: bool = False  # this process is a server, or a template
    ready: bool = False


# A server process runs one program, so what is marked in it is what it serves.
registry = ServiceRegistry()


@overload
def service(name: Function, /) -> Function: ...
@overload
def service(name: str | None = None) -> Callable[[Function], Function]: ...
def service(name: Any = None) -> Any:
    """Offer a function as a service, under its own name or the one given."""

    def mark(function: Function) -> Function:
        offered = headers.service(function.__name__ if own_name else name)
        _check_sendable("service", offered)
        registry.services.append((offered, function))
        return function

    own_name = name is None or callable(name)
    return mark(name) if callable(name) else mark


def on_start(function: Function) -> Function:
    """Run in each server before it is ready, with the words after `--` in CLOPT."""
    registry.on_start.append(function)
    return function


def on_stop(function: Function) -> Function:
    """Run in each server that is stopped in good order, after its last request."""
    registry.on_stop.append(function)
    return function


def on_reload(function: Function) -> Function:
    """Run in each server, between requests, after `poolmgr reload`."""
    registry.on_reload.append(function)
    return function


def background(function: Function) -> Function:
    """Run in a thread of each server, with an Event that is set when it should return.

    An exception in it is a crash of the server.
    """
    registry.background.append(function)
    return function


@dataclass(frozen=True)
class Forward:
    """Returned by a service to pass its request on: that service answers the caller."""

    service: str
    data: Any = None
    route: Route = None

    def __post_init__(self) -> None:
        _check_sendable("service", headers.service(self.service))
        _check_sendable("route", headers.route(self.route))


def _check_sendable(name: str, value: object) -> None:
    """Refuse an integer beyond 64 bits, and text with a lone surrogate, which no header can carry."""
    try:
        encode(value)
    except TypeError as error:
        raise Malformed(f"{name!r} is not valid: {error}") from None


class AtmiReturn(NamedTuple):
    """Returned by an ATMI service, whose success has a code too, and which may end its server."""

    data: Any
    rcode: int
    failed: bool
    exits: bool


@dataclass(frozen=True)
class RequestInfo:
    service: str
    priority: int
    id: int  # the same after a forward or a retry
    deadline: float | None  # in time.monotonic() seconds
    root: int  # the id of the request from outside that led to this one
    traceparent: str | None


def current_request() -> RequestInfo:
    """The request that the running service was called with."""
    header = serving.get()
    if header is None:
        raise RuntimeError("current_request() was called outside a service")
    number: int = header["request"]
    root, traceparent = header.get("root", number), header.get("traceparent")
    return RequestInfo(header["service"], header["priority"], number, header["deadline"], root, traceparent)


def conversation() -> "Conversation":
    """In a service of a CONV=Y server: the conversation that it was called for."""
    from poolmgr.client.conversation import Conversation

    header = serving.get()
    if header is None or "turn" not in header:
        raise RuntimeError("conversation() was called outside a service of a server with CONV=Y")
    if "conversation" not in header:
        header["conversation"] = Conversation(
            _client()._session(), {"request": header["request"]}, my_turn=header["turn"]
        )
    own: Conversation = header["conversation"]
    return own


@functools.cache
def _client() -> "Client":
    from poolmgr.client.blocking import Client

    return Client()
