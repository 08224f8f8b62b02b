"""Encodes and decodes a message's two parts: a header, which is a map, and a payload, which is any value."""

from collections.abc import Callable
from typing import Any

from msgpack import ExtType, Packer, unpackb

VERSION = 1
MAX_PAYLOAD = 64 * 2**20 + 5  # 64 MiB of text or bytes, with msgpack's prefix
MAX_HEADER = 64 * 2**10
MAX_SERVER_HEADER = 8 * 2**20  # a server lists all its services in one header
MAX_INLINE = 16 * 2**10  # a payload up to this size may be sent inside the header, which saves a frame
MAX_NAME = 255
NIL = b"\xc0"
EXTENSION_CODE = 80
SIGNATURE = b"poolmgr"  # it starts the data of poolmgr's own extensions

Header = dict[str, Any]
Payload = bytes | memoryview

_MAX_REUSED_BUFFER = 2**16
_idle_packers: list[Callable[[Any], bytes]] = []  # a new packer costs more than packing a small value


class Malformed(ValueError):
    """A peer's message breaks the protocol."""


class _NotPlain(Exception):
    """The data holds a value that msgpack has no type for."""


def _refuse_type(value: object) -> None:
    raise _NotPlain


def header_packer() -> Callable[[Any], bytes]:
    """Return a function that packs headers, for one thread at a time. It replaces lone surrogates."""
    return Packer(unicode_errors="replace", buf_size=1024).pack  # type: ignore[call-arg]


def encode(data: Any) -> Payload:
    """Pack a payload. Raises TypeError for data that cannot be sent."""
    if type(data) is bytes and len(data) > _MAX_REUSED_BUFFER:
        # A packer of its own can return its buffer without a copy.
        packer = Packer(autoreset=False, buf_size=len(data) + 8)  # type: ignore[call-arg]
        packer.pack(data)
        return packer.getbuffer()
    try:
        pack = _idle_packers.pop()
    except IndexError:
        pack = Packer(default=_refuse_type, buf_size=1024).pack  # type: ignore[call-arg]
    try:
        try:
            payload = pack(data)
        except _NotPlain:
            payload = None
        if payload is None:
            from poolmgr.wire import extensions

            return extensions.pack(data)
    except (ValueError, RecursionError) as error:  # a lone surrogate, or a list that holds itself
        raise TypeError(f"cannot send this data: {error}") from None
    if len(payload) <= _MAX_REUSED_BUFFER:  # a packer never shrinks its buffer
        _idle_packers.append(pack)
    return payload


def decode(payload: Payload) -> Any:
    try:
        try:
            return unpackb(payload, strict_map_key=False, ext_hook=read_extension)
        except TypeError:  # a key that was a tuple has arrived as a list, which is not hashable
            return unpackb(
                payload, strict_map_key=False, ext_hook=read_extension, object_pairs_hook=_with_tuple_keys
            )
    except Malformed:
        raise
    except (ValueError, TypeError, RecursionError) as error:
        raise Malformed(f"the payload is not one msgpack value ({type(error).__name__})") from None


def read_extension(code: int, data: bytes, depth: int = 0) -> Any:
    """Return the value of one of poolmgr's extensions, inside `depth` sets, or else the ExtType itself."""
    if code != EXTENSION_CODE or not data.startswith(SIGNATURE):
        return ExtType(code, data)
    from poolmgr.wire import extensions

    return extensions.read(data, depth)


def _with_tuple_keys(pairs: Any) -> dict[Any, Any]:
    return {_hashable(key): value for key, value in pairs}


def _hashable(key: Any) -> Any:
    return tuple(map(_hashable, key)) if isinstance(key, list) else key


def decode_header(frame: Payload, limit: int = MAX_HEADER) -> Header:
    if len(frame) > limit:
        raise Malformed(f"the header is above {limit} bytes: send large data in a frame of its own")
    try:
        header = unpackb(frame)
    except ValueError:
        header = None
    if type(header) is not dict:
        raise Malformed("the first frame must be a msgpack map with text keys")
    return header


def too_large(what: str, size: int) -> str:
    return f"the {what} is {size} bytes, and the limit is 64 MiB"
