"""Lets a caller name a service by its function."""

from collections.abc import Callable, Coroutine, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar, overload

MARK = "__poolmgr_service__"  # the attribute in which `@poolmgr.service` leaves a function's ServiceMark

if TYPE_CHECKING:
    import typing_extensions

    Reply = typing_extensions.TypeVar("Reply", default=Any)  # so that a bare `Pending` is a valid annotation
else:
    Reply = TypeVar("Reply")

_Data = TypeVar("_Data")
_Reply = TypeVar("_Reply")
_Reply_co = TypeVar("_Reply_co", covariant=True)
_Results_co = TypeVar("_Results_co", covariant=True)


class ServiceMark(NamedTuple):
    name: str
    typed: bool
    batch: int | None


class Batched(Protocol[_Data, _Reply_co, _Results_co]):
    """The type of a batched service. It takes a list, but each caller sends and gets one element."""

    __name__: str

    def __call__(self, batch: list[_Data], /) -> _Results_co: ...

    def _one_reply(self) -> _Reply_co:
        """This method exists only for type checkers, which tell a batched service from a plain one by it."""


class BatchDecorator(Protocol):
    """The type of `poolmgr.service(batch=...)`."""

    @overload
    def __call__(
        self, function: Callable[[list[_Data]], Coroutine[Any, Any, Iterable[_Reply | Exception]]], /
    ) -> Batched[_Data, _Reply, Coroutine[Any, Any, list[_Reply]]]: ...
    @overload
    def __call__(
        self, function: Callable[[list[_Data]], Iterable[_Reply | Exception]], /
    ) -> Batched[_Data, _Reply, list[_Reply]]: ...
