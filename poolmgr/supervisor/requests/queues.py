"""The supervisor's part in ATMI's queues and subscriptions.

An enqueue or a dequeue becomes a call to the system server. A subscription becomes a rule of the core.
"""

import math
import time
from collections.abc import Iterator, Mapping

from poolmgr.core.domain import Domain
from poolmgr.core.values import Failure
from poolmgr.errors import Code, Outcome
from poolmgr.wire import messages, queues
from poolmgr.wire.codec import Header, Malformed
from poolmgr.wire.headers import RequestOptions
from poolmgr.wire.messages import Order

# The system events that TMSYSEVT posts for an event of the log.
_SYSTEM_EVENTS = {
    "crash": (".SysServerDied", ".SysServerRestarting"),
    "dead": (".SysServerDied",),
    "svctimeout": (".SysServiceTimeout",),
}


def options_for(domain: Domain, header: Header, options: RequestOptions) -> RequestOptions | Failure:
    """Return the options of the call to the system server that does an `enqueue` or a `dequeue`."""
    if isinstance(queue := _find_queue(domain, header), Failure):
        return queue
    if header["op"] == "dequeue":
        wanted = queues.read_dequeue(header.get("dequeue", {}))._replace(queue=queue)
        # A deadline could end the call after its message was taken, and so lose the message.
        return RequestOptions(None, None, math.inf, options.passed_on | {"dequeue": wanted._asdict()})
    envelope = queues.read_envelope(header.get("envelope", {}))
    order = Order(
        {queue: domain.deliveries.spaces.rank(queue, envelope.priority)},
        options.passed_on | {"envelope": envelope._asdict()},
        options.route,
        messages.delay(header.get("delay", 0)),
    )
    return RequestOptions(None, None, options.deadline, options.passed_on | {"store": order._asdict()})


def change_rules(domain: Domain, header: Header, now: float) -> int | Failure:
    """Add a rule and return its handle, or remove one and return how many were removed."""
    result: int | Failure
    if header["op"] == "remove_rule":
        if type(handle := header.get("handle")) is not int:
            raise Malformed("'handle' must be an integer")
        result = domain.events.remove_rule(handle)
    else:
        is_for_queue = "queue" in header
        target = _find_queue(domain, header) if is_for_queue else queues.name(header.get("to"), "a service")
        if isinstance(target, Failure):
            return target
        expression = queues.expression(header.get("expression"))
        if expression.startswith(messages.SYSTEM_EXPRESSION) and not domain.settings.system_events:
            return Failure(Code.TPENOENT, Outcome.NOT_RUN, "system events need TMSYSEVT in *SERVERS")
        result = domain.events.add_rule(queues.Rule(expression, target))
    domain.save(now)
    return result


def system_events(
    domain: Domain, level: str, event: str, message: str, fields: Mapping[str, object]
) -> Iterator[tuple[str, Header]]:
    """Give the name and the data of each system event that an event of the log stands for."""
    for name in _SYSTEM_EVENTS.get(event, ()) if domain.settings.system_events else ():
        seconds, microseconds = divmod(time.time_ns() // 1000, 10**6)
        data = {
            "TA_OPERATION": "EVT",
            "TA_EVENT_NAME": name,
            "TA_EVENT_SEVERITY": "WARN" if level == "warning" else level.upper(),
            "TA_EVENT_LMID": domain.settings.machine,
            "TA_EVENT_TIME": seconds,
            "TA_EVENT_USEC": microseconds,
            "TA_EVENT_DESCRIPTION": message,
            "TA_CLASS": "T_SERVER",
            "TA_SERVERNAME": fields.get("server"),
            "TA_SRVGRP": fields.get("group"),
            "TA_SRVID": fields.get("srvid"),
        }
        yield name, {key: [value] for key, value in data.items() if value is not None}


def _find_queue(domain: Domain, header: Header) -> str | Failure:
    space = queues.name(header.get("space"), "a queue space")
    return domain.deliveries.spaces.find(space, queues.name(header.get("queue"), "a queue"))
