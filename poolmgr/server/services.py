"""A service's function, with what the server must know in order to call it."""

import contextlib
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from poolmgr.client.services import MARK, ServiceMark
from poolmgr.server.api import ServiceOptions, registry, takes_no_argument

if TYPE_CHECKING:
    from poolmgr.server.typed import TypedSignature


class Around:
    """A function of `@poolmgr.around`. `manager` takes a request, and returns a context manager."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.is_async = _is_async(function)
        decorate: Any = contextlib.asynccontextmanager if self.is_async else contextlib.contextmanager
        self.manager = decorate(with_optional_argument(function))


class Service:
    def __init__(self, function: Callable[..., Any], options: ServiceOptions, arounds: list[Around]) -> None:
        self._declared = function
        self._signature: TypedSignature | None = None
        self.function = with_optional_argument(function)
        self.batching, self.typed, self.events = options
        self.arounds = arounds
        self.is_async = _is_async(function)
        self.is_generator = inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
        self.needs_loop = self.is_async or any(around.is_async for around in arounds)
        self.is_plain = not (self.is_async or arounds or self.batching or self.typed)

    def signature(self) -> "TypedSignature":
        """Return the checks of a typed service. Raises StartupError if they cannot be made."""
        if self._signature is None:
            from poolmgr.server.typed import TypedSignature

            self._signature = TypedSignature(self._declared, batch=self.batching is not None)
        return self._signature


def describe(functions: dict[str, Callable[..., Any]], targets: dict[str, str]) -> dict[str, Service]:
    """Make a Service of each function. `targets` gives the name behind each alias that CLOPT's -s makes."""
    arounds = [Around(function) for function in registry.around]
    return {
        name: Service(function, _options(targets.get(name, name), function), arounds)
        for name, function in functions.items()
    }


def with_optional_argument(function: Callable[..., Any]) -> Callable[[Any], Any]:
    """Wrap a service or hook that takes no argument, so that it can be called with one."""
    return (lambda _: function()) if takes_no_argument(function) else function


def _options(name: str, function: Callable[..., Any]) -> ServiceOptions:
    mark = getattr(function, MARK, None)
    if name not in registry.options and isinstance(mark, ServiceMark):  # -s has named the function itself
        name = mark.name
    return registry.options.get(name, ServiceOptions())


def _is_async(function: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
