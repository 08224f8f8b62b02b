"""ATMI's calls for events."""

import os
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from poolmgr.client.call import Call
from poolmgr.compat.atmi import buffers, context
from poolmgr.compat.atmi import names as n
from poolmgr.errors import CallError
from poolmgr.wire import messages, queues
from poolmgr.wire.codec import Header, Malformed

# The subscriptions that a process has made without TPEVPERSIST, by its pid, since a child inherits none.
_handles: defaultdict[int, set[int]] = defaultdict(set)


@dataclass
class TPEVCTL:
    """Where events go: to the service `name1` with TPEVSERVICE, or to its queue `name2` with TPEVQUEUE."""

    flags: int = 0
    name1: str | None = ""
    name2: str | None = ""


def tppost(eventname: str, data: Any, flags: int = 0) -> None:
    """Publish an event, as `Client.publish` does."""
    try:
        fields = messages.publish_fields(eventname)
    except Malformed as error:
        raise n.refusal("TPEINVAL", str(error)) from None
    _exchange(fields, None if data is None else buffers.sent(data), flags)


def tpsubscribe(eventexpr: str, filter: str | None, ctl: TPEVCTL | None, flags: int = 0) -> int:
    """Subscribe a service or a queue to the events whose whole names match. Return a handle."""
    if filter:
        raise n.refusal("TPEINVAL", "poolmgr does not support a filter; test the data in the subscriber")
    if ctl is None:
        raise n.refusal("TPEINVAL", "poolmgr does not support unsolicited messages; pass a TPEVCTL")
    if not isinstance(ctl, TPEVCTL) or bool(ctl.flags & n.TPEVSERVICE) == bool(ctl.flags & n.TPEVQUEUE):
        raise n.refusal("TPEINVAL", "pass a TPEVCTL with one of TPEVSERVICE and TPEVQUEUE")
    try:
        fields = {"op": "add_rule", "expression": queues.expression(eventexpr)}
        if ctl.flags & n.TPEVSERVICE:
            fields["to"] = queues.name(ctl.name1, "a service")
        else:
            fields["space"] = queues.name(ctl.name1, "a queue space")
            fields["queue"] = queues.name(ctl.name2, "a queue")
    except Malformed as error:
        raise n.refusal("TPEINVAL", str(error)) from None
    handle: int = _exchange(fields, None, flags)
    if not ctl.flags & n.TPEVPERSIST:
        _handles[os.getpid()].add(handle)
    return handle


def tpunsubscribe(subscription: int, flags: int = 0) -> int:
    """End a subscription, or with -1 all that this process made without TPEVPERSIST. Return how many."""
    if type(subscription) is not int or not -1 <= subscription < 2**63:
        raise n.refusal("TPEINVAL", "pass a handle that tpsubscribe has given, or -1")
    own, count = _handles[os.getpid()], 0
    for handle in list(own) if subscription == -1 else [subscription]:
        count += _exchange({"op": "remove_rule", "handle": handle}, None, flags)
        own.discard(handle)
    if not count and subscription != -1:
        raise n.refusal("TPEINVAL", f"there is no subscription {subscription}")
    return count


def _exchange(fields: Header, data: Any, flags: int) -> Any:
    state = context.current()
    try:
        return state.session.exchange(Call.for_supervisor(fields, data, state.timeout_for(flags)))
    except CallError as error:
        raise n.refusal(error.code, error.message) from None
