"""Reads a service's annotations, and converts data to them. Pydantic is imported on first use.

A function that cannot be typed raises TypeError. Data that does not fit raises Malformed.
"""

import functools
import inspect
from collections import abc
from collections.abc import Callable
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from poolmgr.wire.codec import Malformed

Converter = Callable[[Any], Any]

_OLDEST_PYDANTIC = (2, 11)
_ITERATORS = (abc.Iterator, abc.Generator, abc.AsyncIterator, abc.AsyncGenerator)
_ITERABLES = (abc.Iterable, abc.AsyncIterable)
_LISTS = (list, abc.Sequence, abc.Collection, abc.Iterable)


def argument_adapter(function: Callable[..., Any], *, batch: bool) -> Converter:
    """Return a function that converts one request's data to the service's argument."""
    parameters = list(inspect.signature(function).parameters.values())
    if not parameters:
        return _converter(Any, "data")
    first, *others = parameters
    for other in others:
        if other.default is other.empty and other.kind not in (other.VAR_POSITIONAL, other.VAR_KEYWORD):
            raise TypeError(
                f"a service takes one argument, so put {first.name} and {other.name} in a dataclass"
            )
    annotation = _resolve(function, first.annotation)
    convert = _converter(_element(annotation, "argument") if batch else annotation, "data")
    if batch or first.default is first.empty:
        return convert

    def convert_or_default(data: Any) -> Any:
        try:
            return convert(data)
        except Malformed:
            if data is None:
                return first.default
            raise

    return convert_or_default


@functools.lru_cache(maxsize=1024)
def reply_adapter(function: Callable[..., Any]) -> Converter:
    """Return the `result_adapter` of a function that `@poolmgr.service` has marked, for its callers."""
    mark = getattr(function, "__poolmgr_service__", None)
    return result_adapter(function, batch=mark is not None and mark.batch is not None)


def result_adapter(function: Callable[..., Any], *, batch: bool) -> Converter:
    """Return a function that converts one request's result, or a generator's item, to its annotation."""
    annotation = _results_only(_resolve(function, inspect.signature(function).return_annotation))
    yields = _yields(function)
    if _origin(annotation) in _ITERATORS + _ITERABLES * yields:
        annotation = _first_argument(annotation)
    elif yields and annotation is not Any:
        raise TypeError("a generator's result must be annotated as Iterator[...] or AsyncIterator[...]")
    elif batch:
        annotation = _results_only(_element(annotation, "result"))
    return _converter(annotation, "result")


def gives_items(function: Callable[..., Any]) -> bool:
    """Return whether a service is a generator, or is annotated as returning one."""
    annotation = _results_only(_resolve(function, inspect.signature(function).return_annotation))
    return _yields(function) or _origin(annotation) in _ITERATORS


def _yields(function: Callable[..., Any]) -> bool:
    return any(
        inspect.isgeneratorfunction(each) or inspect.isasyncgenfunction(each)
        for each in (function, inspect.unwrap(function))
    )


def _converter(annotation: Any, subject: str) -> Converter:
    try:
        from pydantic import VERSION as found
    except ImportError:
        found = ""
    if not found or tuple(map(int, str(found).split(".")[:2])) < _OLDEST_PYDANTIC:
        raise TypeError(
            f"that needs pydantic 2.11 or later, and this interpreter has {found or 'none'}; "
            "install it, or remove typed=True"
        )
    from poolmgr.wire.validation import converter

    return converter(annotation, subject)


def _resolve(function: Callable[..., Any], annotation: Any) -> Any:
    """Evaluate one annotation. The others may use names that only a type checker imports."""
    if annotation is inspect.Signature.empty:
        return Any
    names = getattr(inspect.unwrap(function), "__globals__", {})
    holder = SimpleNamespace(__annotations__={"it": annotation})
    try:
        return get_type_hints(holder, names, include_extras=True)["it"]
    except Exception as error:
        raise TypeError(
            f"the annotation {annotation} cannot be resolved: {error}; "
            "define or import its names at the top of the module, and not under TYPE_CHECKING"
        ) from None


def _origin(annotation: Any) -> Any:
    return get_origin(annotation) or annotation


def _first_argument(annotation: Any) -> Any:
    return next(iter(get_args(annotation)), Any)


def _element(annotation: Any, what: str) -> Any:
    """Return the annotation of one request's part of a batch."""
    if get_origin(annotation) is Annotated:
        annotation = _first_argument(annotation)
    if annotation is not Any and _origin(annotation) not in _LISTS:
        raise TypeError(f"a batch's {what} must be annotated as list[...], around the type for one request")
    return _first_argument(annotation)


def _results_only(annotation: Any) -> Any:
    """Remove Forward and exceptions from a return annotation, since a caller never gets them as data."""
    members = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)
    kept = tuple(member for member in members if not _is_forward_or_exception(member))
    return Union[kept] if kept else Any  # noqa: UP007


def _is_forward_or_exception(member: Any) -> bool:
    if not isinstance(member, type):
        return False
    # Forward is known by its name, since this layer cannot import the server's.
    forward = member.__name__ == "Forward" and member.__module__.startswith("poolmgr.")
    return forward or issubclass(member, BaseException)
