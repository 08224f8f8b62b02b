"""Checks the data and the results of a service that has `typed=True`."""

from collections.abc import Callable
from typing import Any

from poolmgr.server.api import AtmiReturn, Forward
from poolmgr.server.loader import StartupError
from poolmgr.wire.annotations import argument_adapter, result_adapter
from poolmgr.wire.codec import Malformed


class TypedSignature:
    """A service's annotations. For a batch they apply to one request, and for a generator to one item."""

    def __init__(self, function: Callable[..., Any], batch: bool) -> None:
        name = getattr(function, "__name__", repr(function))
        try:
            self._argument = argument_adapter(function, batch=batch)
            self._result = result_adapter(function, batch=batch)
        except TypeError as error:
            raise StartupError(f"{name} has typed=True, but {error}") from None
        self._batch = batch

    def convert(self, data: Any) -> Any:
        """Return the service's argument. Raises Malformed, which names each bad field."""
        return self._argument(data)

    def dump(self, result: Any) -> Any:
        """Return what to send for a result. Raises TypeError if it does not fit the return annotation."""
        if isinstance(result, Forward | AtmiReturn) or (self._batch and isinstance(result, BaseException)):
            return result
        try:
            return self._result(result)
        except Malformed as error:
            raise TypeError(f"the result does not fit the return annotation: {error}") from None
