"""Rebuilds frozen dataclasses from the JSON that `dataclasses.asdict` gave for them."""

import dataclasses
import functools
import typing
from enum import Enum
from types import UnionType
from typing import Any, TypeVar

T = TypeVar("T")

_hints = functools.cache(typing.get_type_hints)


def from_json(kind: type[T], data: Any) -> T:
    return typing.cast(T, _decode(kind, data))


def _decode(kind: Any, data: Any) -> Any:
    if data is None:
        return None
    if isinstance(kind, UnionType):
        return _decode(typing.get_args(kind)[0], data)
    if typing.get_origin(kind) is tuple:
        return tuple(_decode(typing.get_args(kind)[0], item) for item in data)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return kind(**{name: _decode(_hints(kind)[name], value) for name, value in data.items()})
    if isinstance(kind, type) and issubclass(kind, Enum):
        return kind(data)
    return data
