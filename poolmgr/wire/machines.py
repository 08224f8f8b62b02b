"""What a machine says of itself, and what its supervisor and its bridge tell each other.

Machines may run different versions, so these may only grow.
"""

import math
from collections.abc import Mapping
from enum import StrEnum
from typing import Any, NamedTuple

from poolmgr.wire import messages
from poolmgr.wire.codec import MAX_NAME, Header, Malformed

SILENCE = 2.5  # seconds after which a machine, or a channel to it, counts as lost
FORGET = 600.0  # seconds after which one that has gone is forgotten
UNREADABLE = (
    ValueError,
    TypeError,
    LookupError,
    OverflowError,
    AttributeError,
)  # from a message of the wrong shape

_MAX_COUNT = 2**53
_SUMMARY = "depth", "servers", "busy", "min", "max", "done"


class MachineState(StrEnum):
    UP = "up"
    LOST = "lost"
    LEFT = "left"  # it has shut down in good order


class Signal(StrEnum):
    WANT = "want"  # the sender has requests waiting for an offer
    FREE = "free"  # the sender has free slots for one


class Offer(NamedTuple):
    """A machine's capacity for a service, or for a routed service in one group."""

    free: int  # slots
    slots: int
    load: int  # the LOAD of the requests that wait or run
    depth: int  # of those that wait, how many another machine could take
    age: float  # seconds for which the oldest has waited


class Advert(NamedTuple):
    """What a machine tells all the others, a few times a second."""

    offers: Mapping[str, Offer] = {}  # by `offer_key`
    conversational: list[str] = []  # noqa: RUF012  (services that it has, and that no other can use)
    events: Mapping[str, list[str]] = {}  # the patterns of each service that subscribes
    subscriptions: list[str] = []  # noqa: RUF012  (the patterns of its clients)
    netload: int = 0
    version: str = ""
    digest: str = ""
    queues: Mapping[str, Mapping[str, int]] = {}  # for `status`
    is_closing: bool = False  # it takes only the nested calls of its own unfinished requests


def offer_key(service: str, group: str | None) -> str:
    return service if group is None else f"{service}\0{group}"


def read_advert(fields: Any) -> Advert:
    """Check an advert that has come over the network."""
    try:
        return Advert(
            {_text(key): _offer(*offer[:5]) for key, offer in fields["offers"].items()},
            list(map(_text, fields["conversational"])),
            {_text(name): messages.patterns(it, for_service=True) for name, it in fields["events"].items()},
            list(map(_text, fields["subscriptions"])),
            count(fields["netload"]),
            _text(fields["version"]),
            _text(fields["digest"]),
            {_text(name): {key: count(it[key]) for key in _SUMMARY} for name, it in fields["queues"].items()},
            bool(fields["is_closing"]),
        )
    except (AttributeError, LookupError, TypeError):
        raise Malformed("an advert lacks a field, or has one of the wrong type") from None


def count(value: Any) -> int:
    if type(value) is int and 0 <= value < _MAX_COUNT:
        return value
    raise Malformed("a count must be an integer, not below 0")


def _offer(free: Any, slots: Any, load: Any, depth: Any, age: Any) -> Offer:
    if not 0 <= age < math.inf:
        raise Malformed("an age must be a number of seconds")
    return Offer(count(free), count(slots), count(load), count(depth), float(age))


def _text(value: Any) -> str:
    if type(value) is str and len(value) <= 2 * MAX_NAME:
        return value
    raise Malformed("a name must be short text")


class Export(NamedTuple):
    """Where the bridge must take a call. It is the call's field `export`, as an array."""

    machine: str
    if_free: bool  # that machine must give it back unless a slot is free
    route: str | int | float | None


def make_returned(attempt: int, message: str, *, may_have_begun: bool, is_busy: bool = False) -> Header:
    """Build the bridge's answer to a call that the other machine has not answered, and will not."""
    return {
        "op": "returned",
        "attempt": attempt,
        "message": message,
        "begun": may_have_begun,
        "busy": is_busy,
    }
