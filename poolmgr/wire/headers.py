"""Reading the fields of a header from a peer that is not trusted.

Reading the fields of a server's header. The server may be anyone's program.
"""

import math
import re
import time
from typing import Any, NamedTuple

from poolmgr.errors import Code
from poolmgr.wire.codec import MAX_NAME, VERSION, Header, Malformed

CallId = int | str | bytes | None

_TRACEPARENT = r"(?!ff)([0-9a-f]{2})-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}(-[!-~]{0,200})?"


def call_id(header: Header) -> CallId:
    value = header.get("id")
    if type(value) is int or value is None or (type(value) in (str, bytes) and len(value) <= MAX_NAME):
        return value
    raise Malformed(f"'id' must be an integer, or text or bytes of up to {MAX_NAME}")


def service(value: Any) -> str:
    if type(value) is str and 0 < len(value) <= MAX_NAME:
        return value
    raise Malformed(f"'service' must be a name of 1 to {MAX_NAME} characters")


def priority(value: Any) -> int | None:
    if value is None or (type(value) is int and 1 <= value <= 100):
        return value
    raise Malformed("'priority' must be an integer from 1 to 100")


def route(value: Any) -> str | int | float | None:
    if value is None or type(value) is float or (type(value) is str and len(value) <= MAX_NAME):
        return value
    if type(value) is int and -(2**63) <= value < 2**64:
        return value
    raise Malformed(f"'route' must be a 64-bit number, or text of up to {MAX_NAME} characters")


def traceparent(value: Any) -> str | None:
    """None unless it is valid: W3C Trace Context has a bad one ignored, not refused."""
    match = re.fullmatch(_TRACEPARENT, value) if type(value) is str else None
    return match[0] if match and not (match[1] == "00" and match[2]) else None


def deadline(header: Header, now: float) -> float | None:
    """The earliest of the header's three time limits, on the monotonic clock."""
    earliest = None
    for key in ("deadline", "timeout", "expires"):
        value = header.get(key)
        if value is None:
            continue
        if type(value) not in (int, float) or math.isnan(value) or value < 0:
            raise Malformed(f"{key!r} must be a number of seconds, not below 0")
        if key != "deadline":
            value += now - (time.time() if key == "expires" else 0)
        if earliest is None or value < earliest:
            earliest = value
    return earliest


_MAX_SLOTS = 128  # half of what libzmq buffers for a peer


class Ready(NamedTuple):
    services: frozenset[str]
    slots: int
    inline: bool
    hooks: frozenset[str]
    traceback: str
    routines: frozenset[str]


class Fault(NamedTuple):
    code: Code
    message: str
    rcode: int
    ran: bool
    leaving: bool
    traceback: str


def ready(header: Header) -> Ready:
    if header.get("v") != VERSION:
        raise Malformed(f"'v' must be {VERSION}")
    slots = _field(header, "slots", int, 1)
    if not 1 <= slots <= _MAX_SLOTS:
        raise Malformed(f"'slots' must be from 1 to {_MAX_SLOTS}")
    return Ready(
        frozenset(map(service, _field(header, "services", list, None))),
        slots,
        _field(header, "inline", bool, False),
        frozenset(map(str, _field(header, "hooks", list, []))),
        _field(header, "traceback", str, ""),
        frozenset(map(str, _field(header, "routines", list, []))),
    )


def rcode(header: Header) -> int:
    return int(_field(header, "rcode", int, 0))


def error(header: Header) -> Fault:
    code = _field(header, "code", str, "TPESVCERR")
    if code not in Code.__members__:
        raise Malformed(f"'code' must be one of {', '.join(Code)}")
    return Fault(
        Code(code),
        _field(header, "message", str, "the service failed"),
        rcode(header),
        _field(header, "ran", bool, True),
        _field(header, "leaving", bool, False),
        _field(header, "traceback", str, ""),
    )


def _field(header: Header, key: str, kind: type, default: object) -> Any:
    value = header.get(key, default)
    if type(value) is not kind:
        raise Malformed(f"{key!r} must be of type {kind.__name__}")
    return value
