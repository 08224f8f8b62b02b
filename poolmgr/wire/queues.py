"""The fields of the requests behind ATMI's queues and subscriptions."""

import re
from typing import Any, NamedTuple

from poolmgr.wire import headers, messages
from poolmgr.wire.codec import MAX_PAYLOAD, Header, Malformed

QUEUE_PREFIX = "/Q/"  # a queue's messages are stored as those of the service /Q/SPACE/QUEUE
DEFAULT_PRIORITY = 50
MAX_CORRID = 32  # bytes
MAX_QUEUED = MAX_PAYLOAD - 4096  # bytes of data, which leaves room in a dequeue's reply for the envelope
LONGEST_WATCH = 1.0  # seconds


class Envelope(NamedTuple):
    """What a queued message has beside its data. It is the header `envelope`, as a map."""

    priority: int | None = None
    corrid: bytes | None = None
    reply_queue: str | None = None
    failure_queue: str | None = None
    urcode: int = 0


class Dequeue(NamedTuple):
    """Which message to take. It is the field `dequeue` of a request, as a map."""

    queue: str
    number: int | None = None
    corrid: bytes | None = None
    peek: bool = False
    watch: float | None = None  # take nothing, but say within these seconds whether there is a message


class Rule(NamedTuple):
    """A subscription that `tpsubscribe` has made."""

    expression: str  # a regular expression for the whole of an event's name
    target: str  # a service, or a queue by its stored name


def stored_name(space: str, queue: str) -> str:
    return f"{QUEUE_PREFIX}{space}/{queue}"


def is_queue(name: str) -> bool:
    return name.startswith(QUEUE_PREFIX)


def name(value: Any, what: str) -> str:
    if isinstance(value, str) and 0 < len(value) <= 127 and value.isprintable():
        return value
    raise Malformed(f"the name of {what} has 1 to 127 printable characters")


def expression(value: Any) -> str:
    try:
        return re.compile(messages.checked_name(value, "an event expression must be text")).pattern
    except (re.error, OverflowError) as error:
        raise Malformed(f"{value!r} is not a regular expression: {error}") from None


def read_envelope(fields: Any) -> Envelope:
    it = Envelope(**_known(fields, Envelope._fields))
    headers.priority(it.priority)
    _check_corrid(it.corrid)
    for queue in (it.reply_queue, it.failure_queue):
        if queue is not None:
            name(queue, "a reply or failure queue")
    if type(it.urcode) is not int or abs(it.urcode) >= 2**63:
        raise Malformed("urcode must be a 64-bit integer")
    return it


def read_dequeue(fields: Any) -> Dequeue:
    it = Dequeue(**{"queue": "", **_known(fields, Dequeue._fields)})
    _check_corrid(it.corrid)
    if it.number is not None and not (type(it.number) is int and 0 < it.number < 2**63):
        raise Malformed("a message's number must be a positive 64-bit integer")
    if it.watch is not None and not (type(it.watch) in (int, float) and 0 <= it.watch <= LONGEST_WATCH):
        raise Malformed(f"'watch' must be from 0 to {LONGEST_WATCH:g} seconds")
    return it._replace(peek=bool(it.peek))


def _known(fields: Any, names: tuple[str, ...]) -> Header:
    if type(fields) is not dict:
        raise Malformed("'envelope' and 'dequeue' must be maps")
    return {key: fields[key] for key in names if key in fields}


def _check_corrid(value: Any) -> None:
    if value is not None and not (type(value) is bytes and len(value) <= MAX_CORRID):
        raise Malformed(f"a correlation id has up to {MAX_CORRID} bytes")
