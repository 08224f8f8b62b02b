"""Reading the fields of a header from a peer that is not trusted."""

import math
import re
import time
from typing import Any

from poolmgr.wire.messages import MAX_NAME, Header, Malformed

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
