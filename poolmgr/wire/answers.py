"""Reading the fields of a server's header. The server may be anyone's program."""

from typing import Any, NamedTuple

from poolmgr.errors import Code
from poolmgr.wire import requests
from poolmgr.wire.messages import VERSION, Header, Malformed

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
        frozenset(map(requests.service, _field(header, "services", list, None))),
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
