"""Lets a caller name a service by its function, and gives type checkers the kinds of such functions."""

import functools
from collections.abc import AsyncIterable, Callable, Coroutine, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias, TypedDict, TypeVar, overload

from poolmgr.wire.headers import RouteValue

MARK = "__poolmgr_service__"  # the attribute in which `@poolmgr.service` leaves a function's ServiceMark

if TYPE_CHECKING:
    import typing_extensions

    Reply = typing_extensions.TypeVar("Reply", default=Any)  # so that a bare `Pending` is a valid annotation
else:
    Reply = TypeVar("Reply")

# A signature writes the type of its data as `Data | Same`. With two variables, mypy infers the type from the
# function alone, and so accepts a literal for a TypedDict, or [1, 2] for a list of floats.
Data = TypeVar("Data")
Same = TypeVar("Same")
_Data_contra = TypeVar("_Data_contra", contravariant=True)
_Reply_co = TypeVar("_Reply_co", covariant=True)
_Results_co = TypeVar("_Results_co", covariant=True)

Service = str | Callable[..., Any]
Converter = Callable[[Any], Any]


class ServiceMark(NamedTuple):
    name: str
    typed: bool
    batch: int | None


def service_name(service: Service) -> str:
    """Return the name under which a function is offered. Anything that is not a function is left as it is."""
    return _mark(service).name if callable(service) else service


def reply_converter(service: Service, *, one_item: bool = False) -> Converter | None:
    """Return what turns a typed service's reply, or one item of its stream, into the annotated type."""
    return _converter(service, one_item) if callable(service) and _mark(service).typed else None


def _mark(function: Callable[..., Any]) -> ServiceMark:
    mark = getattr(function, MARK, None)
    if not isinstance(mark, ServiceMark):
        name = getattr(function, "__name__", type(function).__name__)
        raise TypeError(f"{name} is not marked with @poolmgr.service; mark it, or pass the service's name")
    return mark


@functools.lru_cache(maxsize=1024)
def _converter(function: Callable[..., Any], one_item: bool) -> Converter:
    from poolmgr.wire.annotations import gives_items, reply_adapter

    convert = reply_adapter(function)
    if one_item or not gives_items(function):
        return convert
    return lambda items: list(map(convert, items)) if type(items) is list else convert(items)


# The rest of this file is for type checkers.


class _RequestOptions(TypedDict, total=False):
    priority: int | None
    route: RouteValue


class SendOptions(_RequestOptions, total=False):
    delay: float | None
    key: str | None


class CallOptions(_RequestOptions, total=False):
    timeout: float | None


class MapOptions(TypedDict, total=False):
    window: int
    timeout: float | None
    priority: int | None


class Function(Protocol[_Data_contra, _Reply_co]):
    """A function of one argument. `Batched` has no `__qualname__`, so it cannot pass for one of a list."""

    __qualname__: str

    def __call__(self, data: _Data_contra, /) -> _Reply_co: ...


class Batched(Protocol[Data, _Reply_co, _Results_co]):
    """The type of a batched service. It takes a list, but each caller sends and gets one element."""

    __name__: str

    def __call__(self, batch: list[Data], /) -> _Results_co: ...

    def _one_reply(self) -> _Reply_co:
        """This method exists only for type checkers, which tell a batched service from a plain one by it."""


class BatchDecorator(Protocol):
    """The type of `poolmgr.service(batch=...)`."""

    @overload
    def __call__(
        self, function: Callable[[list[Data]], Coroutine[Any, Any, Iterable[Reply | Exception]]], /
    ) -> Batched[Data, Reply, Coroutine[Any, Any, list[Reply]]]: ...
    @overload
    def __call__(
        self, function: Callable[[list[Data]], Iterable[Reply | Exception]], /
    ) -> Batched[Data, Reply, list[Reply]]: ...


Awaited: TypeAlias = Coroutine[Any, Any, Reply]
Items: TypeAlias = Iterator[Reply] | AsyncIterable[Reply]
AsyncOrBatched: TypeAlias = Function[Data, Awaited[Reply]] | Batched[Data, Reply, Any]
