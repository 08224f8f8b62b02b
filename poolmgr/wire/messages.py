"""The fields of durable sends and events, and what the supervisor and the system server tell each other."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from poolmgr.wire.codec import MAX_NAME, VERSION, Header, Malformed, Payload
from poolmgr.wire.headers import CallId, RouteValue

OWN_EVENTS = "poolmgr."  # how the names of the domain's own events begin
SYSTEM_EVENTS = ".Sys"  # how the names begin that TMSYSEVT gives to some of them
SYSTEM_EXPRESSION = "\\."  # how a regular expression must begin to match those
MAX_PATTERNS = 100  # of one service or subscription
SUBSCRIPTION_WINDOW = 1000  # events that a subscription may be ahead of its reader
_MAX_COPIED = 2**14  # a smaller payload must not keep the whole message in memory
_MAX_DELAY = 100 * 365 * 86400

# From a client to the supervisor.


def delay(value: Any) -> float:
    if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value <= _MAX_DELAY:
        return float(value)
    raise Malformed("'delay' must be a number of seconds, from 0 to a hundred years")


def key(value: Any) -> str:
    return checked_name(value, "'key' must be text")


def event(value: Any) -> str:
    """Check the name of an event that a program publishes."""
    for prefix in (OWN_EVENTS, SYSTEM_EVENTS):
        if checked_name(value, "an event's name must be text").startswith(prefix):
            raise Malformed(f"only the domain itself publishes events whose names start with {prefix!r}")
    return str(value)


def patterns(value: Any, *, for_service: bool = False) -> list[str]:
    """Check a shell pattern or several, and return them as a list."""
    given = [value] if isinstance(value, str) else value
    if not isinstance(given, list | tuple) or not 0 < len(given) <= MAX_PATTERNS:
        raise Malformed(f"events are chosen by a pattern such as 'order.*', or a list of 1 to {MAX_PATTERNS}")
    checked = [checked_name(pattern, "a pattern must be text") for pattern in given]
    if not for_service and any(pattern.startswith(OWN_EVENTS) for pattern in checked):
        raise Malformed("only services get the domain's own events; use @poolmgr.service(events=...)")
    return checked


def send_fields(seconds: float | None, name: str | None) -> Header:
    """These are the fields of a `send` that only a durable service takes."""
    fields: Header = {} if seconds is None else {"delay": delay(seconds)}
    return fields if name is None else fields | {"key": key(name)}


def read_send_fields(header: Header) -> Header:
    return send_fields(header.get("delay"), header.get("key"))


def publish_fields(name: str) -> Header:
    return {"op": "publish", "event": event(name)}


def subscribe_fields(wanted: str | Iterable[str]) -> Header:
    return {"op": "subscribe", "event": patterns(wanted), "window": SUBSCRIPTION_WINDOW}


def checked_name(value: Any, rule: str) -> str:
    if isinstance(value, str) and 0 < len(value) <= MAX_NAME and value.isprintable():
        return str(value)
    raise Malformed(f"{rule} of 1 to {MAX_NAME} printable characters")


# From the supervisor to a client.


def make_event(number: CallId, name: str, serial: int) -> Header:
    """Build a message of a subscription. `serial` counts the events that have matched it, sent or not."""
    return {"v": VERSION, "id": number, "ok": True, "count": 1, "event": name, "serial": serial}


# Between the supervisor and the system server. In an upgrade their versions differ, so these may only grow.


class Order(NamedTuple):
    """What to store. It is the field `store` of a call, as a map, and the call's payload is the data."""

    to: dict[str, int]  # the priority for each service that gets a copy
    headers: Header  # for the service's server
    route: RouteValue = None
    delay: float = 0.0
    key: str | None = None
    publish: bool = False  # the supervisor gives out the event's other copies once these are stored
    unchecked: Sequence[str] = ()  # those of `to` whose patterns were not yet known


def read_order(fields: Header) -> Order:
    return Order(**{name: fields[name] for name in Order._fields if name in fields})


class Claimed(NamedTuple):
    """One message of a `deliver`, whose payload is the data of all its messages, one after another."""

    id: int
    number: int
    attempt: int
    service: str
    priority: int
    route: RouteValue
    headers: Header
    age: float
    size: int


def read_claimed(header: Header, payload: Payload) -> Iterator[tuple[Claimed, Payload]]:
    start = 0
    for fields in header.get("messages", ()):
        claimed = Claimed(*fields[: len(Claimed._fields)])
        data, start = payload[start : start + claimed.size], start + claimed.size
        yield claimed, data if claimed.size > _MAX_COPIED else bytes(data)
