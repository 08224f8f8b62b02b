"""ATMI's calls for queued messages."""

import math
import time
from dataclasses import dataclass, replace
from typing import Any

from poolmgr.client.call import Call
from poolmgr.compat.atmi import buffers, context
from poolmgr.compat.atmi import names as n
from poolmgr.errors import CallError, Code
from poolmgr.wire import messages, queues
from poolmgr.wire.codec import Header, Malformed, decode
from poolmgr.wire.queues import Dequeue, Envelope

_DIAGNOSTICS = {Code.TPEINVAL: "QMEBADQUEUE", Code.TPELIMIT: "QMENOSPACE"}
_PAUSE = 0.05  # seconds between watches, since the system server ends one at once if it has too many


@dataclass
class TPQCTL:
    """The options of `tpenqueue` and `tpdequeue`, and their results. `flags` says which fields count."""

    flags: int = 0
    deq_time: int = 0
    priority: int = 0
    exp_time: int = 0
    urcode: int = 0
    delivery_qos: int = 0
    reply_qos: int = 0
    msgid: str | bytes | None = ""
    corrid: str | bytes | None = ""
    replyqueue: str | None = ""
    failurequeue: str | None = ""
    diagnostic: int = 0


class _Diagnostic(Exception):
    """Its arguments are the name of a QME constant, and a message."""


def tpenqueue(qspace: str, qname: str, ctl: TPQCTL | None, data: Any, flags: int = 0) -> TPQCTL:
    """Store a message. Return once it is on disk, with its id in `msgid`."""
    state, ctl, data = context.current(), _checked(qspace, qname, ctl), buffers.sent(data)
    fields: Header = {"op": "enqueue", "space": qspace, "queue": qname, "client": state.cltid}
    try:
        fields |= {"envelope": _envelope(ctl)._asdict(), "delay": _delay(ctl)}
        if isinstance(data, dict) and state.domain_info()["fields"].get(qname) in data:
            fields["route"] = state.route(qname, data)
        call = Call.for_supervisor(fields, data, state.timeout_for(flags))
        if len(call.payload) > queues.MAX_QUEUED:
            raise _Diagnostic("QMENOSPACE", f"a queued message has up to {queues.MAX_QUEUED} bytes")
        ctl.msgid, ctl.diagnostic = str(_exchange(call) or ""), 0
    except (_Diagnostic, Malformed) as error:
        raise _diagnosed(ctl, error) from None
    return replace(ctl, flags=ctl.flags | n.TPQMSGID)


def tpdequeue(qspace: str, qname: str, ctl: TPQCTL | None, flags: int = 0) -> tuple[TPQCTL, Any]:
    """Take a message from a queue. Return its TPQCTL and its data."""
    state, ctl = context.current(), _checked(qspace, qname, ctl)
    timeout = state.timeout_for(flags)

    def ask(wanted: Dequeue) -> Any:
        fields = {"op": "dequeue", "space": qspace, "queue": qname, "dequeue": wanted._asdict()}
        try:
            return _exchange(Call.for_supervisor(fields))
        except n.XatmiException as error:
            if wanted.watch is not None and error.code == n.TPESVCERR:  # the system server has crashed
                return False
            raise

    try:
        wanted = _wanted(ctl)
        until = time.monotonic() + (timeout or state.domain_info()["blocktime"] or math.inf)
        # A watch takes nothing, so a caller that dies or times out while it waits loses no message.
        while not (found := ask(wanted)):
            if not ctl.flags & n.TPQWAIT:
                raise _Diagnostic("QMENOMSG", f"{qname} has no such message")
            while not ask(wanted._replace(watch=min(_time_left(until), queues.LONGEST_WATCH))):
                time.sleep(min(_time_left(until), _PAUSE))
    except (_Diagnostic, Malformed) as error:
        raise _diagnosed(ctl, error) from None
    number, envelope, payload = found
    ctl.diagnostic = 0
    return _described(number, queues.read_envelope(envelope)), buffers.received(decode(payload))


def _checked(qspace: str, qname: str, ctl: TPQCTL | None) -> TPQCTL:
    try:
        queues.name(qspace, "a queue space")
        queues.name(qname, "a queue")
    except Malformed as error:
        raise n.refusal("TPEINVAL", str(error)) from None
    if not isinstance(ctl, TPQCTL | None):
        raise n.refusal("TPEINVAL", f"ctl must be a TPQCTL, not {type(ctl).__name__}")
    return ctl or TPQCTL()


def _envelope(ctl: TPQCTL) -> Envelope:
    if ctl.flags & (n.TPQTOP | n.TPQBEFOREMSGID):
        raise _Diagnostic("QMEINVAL", "poolmgr does not support TPQTOP or TPQBEFOREMSGID; use a priority")
    if ctl.flags & (n.TPQEXPTIME_ABS | n.TPQEXPTIME_REL):
        raise _Diagnostic("QMERELEASE", "poolmgr does not support messages that expire")
    envelope = Envelope(
        ctl.priority if ctl.flags & n.TPQPRIORITY else None,
        _corrid(ctl) if ctl.flags & n.TPQCORRID else None,
        ctl.replyqueue if ctl.flags & n.TPQREPLYQ else None,
        ctl.failurequeue if ctl.flags & n.TPQFAILUREQ else None,
        ctl.urcode,
    )
    return queues.read_envelope(envelope._asdict())


def _delay(ctl: TPQCTL) -> float:
    if ctl.flags & n.TPQTIME_ABS and ctl.flags & n.TPQTIME_REL:
        raise _Diagnostic("QMEINVAL", "pass only one of TPQTIME_ABS and TPQTIME_REL")
    if ctl.flags & n.TPQTIME_ABS:
        return messages.delay(max(0.0, ctl.deq_time - time.time()))
    return messages.delay(ctl.deq_time) if ctl.flags & n.TPQTIME_REL else 0.0


def _wanted(ctl: TPQCTL) -> Dequeue:
    by_msgid = ctl.flags & (n.TPQGETBYMSGID | n.TPQGETBYMSGIDOLD)
    by_corrid = ctl.flags & (n.TPQGETBYCORRID | n.TPQGETBYCORRIDOLD)
    if by_msgid and by_corrid:
        raise _Diagnostic("QMEINVAL", "pass only one of TPQGETBYMSGID and TPQGETBYCORRID")
    msgid = ctl.msgid or ""
    if by_msgid and not (msgid.isascii() and msgid.isdigit() and len(msgid) < 19 and int(msgid)):
        raise _Diagnostic("QMEBADMSGID", f"{msgid!r} is not an id that tpenqueue has given")
    wanted = Dequeue(
        "", int(msgid) if by_msgid else None, _corrid(ctl) if by_corrid else None, bool(ctl.flags & n.TPQPEEK)
    )
    return queues.read_dequeue(wanted._asdict())


def _corrid(ctl: TPQCTL) -> bytes:
    given = ctl.corrid or b""
    return given.encode(errors="surrogateescape") if isinstance(given, str) else given


def _described(number: int, it: Envelope) -> TPQCTL:
    flags = n.TPQMSGID | n.TPQPRIORITY | n.TPQDELIVERYQOS | n.TPQCORRID * (it.corrid is not None)
    return TPQCTL(
        flags=flags | n.TPQREPLYQ * bool(it.reply_queue) | n.TPQFAILUREQ * bool(it.failure_queue),
        priority=it.priority or queues.DEFAULT_PRIORITY,
        urcode=it.urcode,
        delivery_qos=n.TPQQOSPERSISTENT,
        msgid=str(number),
        corrid=(it.corrid or b"").decode(errors="surrogateescape"),
        replyqueue=it.reply_queue or "",
        failurequeue=it.failure_queue or "",
    )


def _time_left(until: float) -> float:
    if (left := until - time.monotonic()) <= 0:
        raise n.refusal("TPETIME", "no such message has come")
    return left


def _exchange(call: Call) -> Any:
    try:
        return context.current().session.exchange(call)
    except CallError as error:
        if error.code in _DIAGNOSTICS:
            raise _Diagnostic(_DIAGNOSTICS[Code(error.code)], error.message) from None
        raise n.refusal(error.code, error.message) from None


def _diagnosed(ctl: TPQCTL, error: Exception) -> n.QmException:
    name, message = error.args if isinstance(error, _Diagnostic) else ("QMEINVAL", error)
    ctl.diagnostic = getattr(n, name)
    return n.QmException(f"{name} - {message}", ctl.diagnostic)
