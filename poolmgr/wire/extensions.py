"""Packs the values that msgpack lacks. docs/data.md gives the formats. Plain data never imports this file.

Each value is an extension of type EXTENSION_CODE whose data is SIGNATURE, a byte for its kind, and a body.
The signature leaves every type code free for an application's own extensions.
"""

import dataclasses
import decimal
import enum
import os
import re
import sys
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone
from typing import Any, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

from msgpack import ExtType, Packer, Timestamp, unpackb

from poolmgr.wire.codec import EXTENSION_CODE, SIGNATURE, Malformed, Payload, read_extension

_Clock = TypeVar("_Clock", datetime, time)

_NATIVE = (type(None), int, float, str, bytes, bytearray, memoryview, list, tuple, dict, Timestamp)
_TEXT_MODULES = ("pathlib", "ipaddress", "pydantic.networks", "pydantic_core")
_MAX_SET_DEPTH = 16  # each level takes tens of KiB of the C stack
_MAX_SCALAR = 2**14
_MAX_EXPONENT = 999_999  # as in Python's default context
_MAX_COPIED = 2**14  # the memory of a larger array bypasses the packer
_ZONE = re.compile(r"[A-Za-z][\w+-]{0,31}(/[A-Za-z][\w+-]{0,31}){0,3}", re.ASCII)
_STRICT = decimal.Context(traps=[decimal.InvalidOperation])


def pack(data: Any) -> bytes:
    """Pack data that may hold any of the values. Raises TypeError or ValueError for other data."""
    return _Writer(0).pack(data)


def _packed(value: Any, default: Callable[[Any], Any] | None = None) -> bytes:
    return Packer(default=default, buf_size=1024).pack(value)  # type: ignore[call-arg]


def _extension(kind: bytes, body: bytes) -> ExtType:
    return ExtType(EXTENSION_CODE, SIGNATURE + kind + body)


class _Writer:
    """Packs one value. A large array is packed as a placeholder at first, so that it is copied only once."""

    def __init__(self, depth: int) -> None:
        self._depth = depth
        self._placeholder = b""
        self._arrays: list[tuple[bytes, Payload]] = []

    def pack(self, data: Any) -> bytes:
        packed = _packed(data, self._convert)
        if not self._arrays:
            return packed
        first, *others = packed.split(_packed(self._placeholder))
        parts: list[Payload] = [first]
        for (head, memory), following in zip(self._arrays, others, strict=True):
            parts += head, memory, following
        return b"".join(parts)

    def _convert(self, value: Any) -> Any:
        """Return what msgpack can pack in the value's place."""
        if isinstance(value, int) and not -(2**63) <= value < 2**64:
            raise TypeError("cannot send an integer beyond 64 bits")
        if isinstance(value, _NATIVE):
            return value
        if isinstance(value, enum.Enum):
            return self._convert(value.value)
        if isinstance(value, datetime | time):
            return _extension(b"T" if isinstance(value, datetime) else b"t", _clock_body(value))
        if isinstance(value, date):
            return _extension(b"D", value.isoformat().encode())
        if isinstance(value, timedelta):
            return _extension(b"P", _packed([value.days, value.seconds, value.microseconds]))
        if isinstance(value, decimal.Decimal):
            return _extension(b"N", _decimal_body(value))
        if isinstance(value, UUID):
            return _extension(b"U", value.bytes)
        if isinstance(value, set | frozenset):
            return self._set(value)
        if _is_dataclass(value):
            return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        if _is_model(value):
            return self._convert(_model_fields(value))
        if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.ndarray | numpy.generic):
            from poolmgr.wire import arrays

            if isinstance(value, numpy.generic):
                return self._convert(arrays.plain_scalar(value))
            return self._array(*arrays.pack(value))
        raise TypeError(
            f"cannot send a {type(value).__name__}: use None, bool, int, float, str, bytes, list, tuple, "
            "dict, set, a date or time, Decimal, UUID, an enum, a dataclass, a pydantic model or an array"
        )

    def _set(self, members: set[Any] | frozenset[Any]) -> Any:
        if any(_is_dataclass(member) or _is_model(member) for member in members):
            return list(members)  # they arrive as maps, which no set can hold
        if self._depth == _MAX_SET_DEPTH:
            raise TypeError(f"cannot send sets that are nested more than {_MAX_SET_DEPTH} deep")
        kind = b"S" if isinstance(members, set) else b"F"
        return _extension(kind, _Writer(self._depth + 1).pack(list(members)))

    def _array(self, description: bytes, memory: memoryview) -> Any:
        if len(memory) <= _MAX_COPIED:
            return _extension(b"A", description + memory)
        start = SIGNATURE + b"A" + description
        ext32 = b"\xc9" + (len(start) + len(memory)).to_bytes(4) + EXTENSION_CODE.to_bytes()
        self._arrays.append((ext32 + start, memory))
        self._placeholder = self._placeholder or os.urandom(16)
        return self._placeholder


def _is_dataclass(value: Any) -> bool:
    return dataclasses.is_dataclass(type(value))


def _is_model(value: Any) -> bool:
    bases = (
        getattr(sys.modules.get(name), "BaseModel", ()) for name in ("pydantic.main", "pydantic.v1.main")
    )
    return isinstance(value, tuple(bases))


def _model_fields(model: Any) -> Any:
    if hasattr(model, "model_dump"):
        return _with_text(model.model_dump(round_trip=True))
    fields = model.dict()  # pydantic 1
    return _with_text(fields.get("__root__", fields))


def _with_text(value: Any) -> Any:
    """Turn a model's paths, URLs and IP addresses into the text that the model reads them from."""
    if type(value) is dict:
        return {key: _with_text(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return [_with_text(item) for item in value]
    return str(value) if type(value).__module__.startswith(_TEXT_MODULES) else value


def _clock_body(value: datetime | time) -> bytes:
    zone = getattr(value.tzinfo, "key", None) or getattr(value.tzinfo, "zone", None)  # zoneinfo, or pytz
    if not (isinstance(zone, str) and _ZONE.fullmatch(zone)):
        zone = None
    offset = value.utcoffset()
    named = zone is None and offset is not None and value.tzname() != timezone(offset).tzname(None)
    return _packed([value.isoformat(), zone, value.fold, value.tzname() if named else None])


def _decimal_body(value: decimal.Decimal) -> bytes:
    text = str(value).encode()
    if len(text) > _MAX_SCALAR or abs(value.adjusted()) > _MAX_EXPONENT:
        raise TypeError(
            f"cannot send a Decimal above {_MAX_SCALAR} characters or an exponent of {_MAX_EXPONENT}"
        )
    return text


def read(data: bytes, depth: int) -> Any:
    """Return the value of an extension that starts with SIGNATURE, inside `depth` sets. Raises Malformed."""
    start = len(SIGNATURE) + 1
    kind = data[start - 1 : start]
    if kind not in _NAMES:
        raise Malformed("the payload holds a kind of value that this version of poolmgr does not know")
    try:
        if kind == b"A":
            return _read_array(data, start)
        if kind in b"SF":
            return _read_set(set if kind == b"S" else frozenset, memoryview(data)[start:], depth)
        if len(data) - start > _MAX_SCALAR:
            raise ValueError
        return _SCALAR_READERS[kind](data[start:])
    except Malformed:
        raise
    except (ValueError, TypeError, LookupError, ArithmeticError):  # their messages may quote the data
        raise Malformed(f"the payload holds {_NAMES[kind]} that is not valid") from None


def _read_array(data: bytes, start: int) -> Any:
    try:
        from poolmgr.wire import arrays
    except ImportError:
        raise Malformed("the payload holds a NumPy array, but numpy is not installed here") from None
    return arrays.read(data, start)


def _read_set(build: Callable[[Any], Any], body: Payload, depth: int) -> Any:
    if depth == _MAX_SET_DEPTH:
        raise Malformed(f"the payload holds sets that are nested more than {_MAX_SET_DEPTH} deep")
    members = unpackb(body, use_list=False, ext_hook=lambda code, data: read_extension(code, data, depth + 1))
    if type(members) is not tuple:
        raise TypeError
    return build(members)


def _read_clock(kind: type[_Clock], body: bytes) -> _Clock:
    text, zone, fold, name = unpackb(body)
    value = kind.fromisoformat(text).replace(fold=fold)
    offset = value.utcoffset()
    if zone is None:
        return value if offset is None or name is None else value.replace(tzinfo=timezone(offset, name))
    local = value.replace(tzinfo=_find_zone(zone))
    if isinstance(value, datetime) and offset not in (None, local.utcoffset()):
        return value.astimezone(local.tzinfo)  # the two hosts' rules for the zone differ, so keep the instant
    return local


def _find_zone(name: str) -> ZoneInfo:
    if not _ZONE.fullmatch(name):
        raise ValueError
    try:
        return ZoneInfo(name)
    except (KeyError, OSError):
        raise Malformed(
            "the payload names a time zone that is unknown here; install or update tzdata"
        ) from None


def _read_timedelta(body: bytes) -> timedelta:
    days, seconds, microseconds = unpackb(body)
    return timedelta(days, seconds, microseconds)


def _read_decimal(body: bytes) -> decimal.Decimal:
    value = decimal.Decimal(body.decode("ascii"), _STRICT)
    if abs(value.adjusted()) > _MAX_EXPONENT:
        raise ValueError
    return value


_SCALAR_READERS: dict[bytes, Callable[[bytes], Any]] = {
    b"T": lambda body: _read_clock(datetime, body),
    b"t": lambda body: _read_clock(time, body),
    b"D": lambda body: date.fromisoformat(body.decode()),
    b"P": _read_timedelta,
    b"N": _read_decimal,
    b"U": lambda body: UUID(bytes=body),
}
_NAMES = {
    b"T": "a datetime",
    b"t": "a time",
    b"D": "a date",
    b"P": "a timedelta",
    b"N": "a Decimal",
    b"U": "a UUID",
    b"S": "a set",
    b"F": "a frozenset",
    b"A": "an array",
}
