"""Turns a call into a service's argument, and the service's result or exception into a reply."""

from time import monotonic
from typing import Any

from poolmgr.errors import Code, ServiceFailure
from poolmgr.runtime.status_page import own_traceback
from poolmgr.server.api import AtmiReturn, Forward
from poolmgr.server.services import Service
from poolmgr.wire.codec import MAX_PAYLOAD, NIL, Header, Malformed, Payload, decode, encode, too_large
from poolmgr.wire.headers import ErrorReply, make_error, make_forward, make_reply
from poolmgr.wire.transport import Message

EXITS = "exits"  # this key in a call's header says that the server must exit after its reply

_MAX_MESSAGE = 1000


class Rejected(Exception):
    """The server itself fails a request. The argument is the ErrorReply."""


def oversized(what: str, size: int) -> Rejected:
    return Rejected(ErrorReply(Code.TPELIMIT, too_large(what, size)))


def not_run(code: Code, message: str) -> Rejected:
    return Rejected(ErrorReply(code, message, ran=False))


def argument(service: Service, call: Header, payload: Payload) -> Any:
    """Return the data to call the service with. Raises Rejected if the request must not start."""
    if (deadline := call["deadline"]) is not None and deadline <= monotonic():
        raise not_run(Code.TPETIME, "its deadline passed on the way to a server")
    try:
        data = decode(payload)
        return service.signature().convert(data) if service.typed else data
    except Malformed as error:
        raise not_run(Code.TPEITYPE, str(error)) from None


def for_result(call: Header, result: Any) -> Message:
    """Build the reply for what a service has returned. Raises an exception if that cannot be sent."""
    if type(result) is Forward:
        reply, result = make_forward(call["attempt"], result.service, result.route), result.data
    elif type(result) is AtmiReturn:
        if result.exits:
            call[EXITS] = True
        reply, result = _reply_with_rcode(call, result), result.data
    else:
        reply = {"op": "reply", "attempt": call["attempt"]}  # `make_reply`, inlined
    payload = encode(result)
    if len(payload) > MAX_PAYLOAD:
        raise oversized("reply", len(payload))
    return reply, payload


def for_error(call: Header, error: BaseException) -> Message:
    """Build the reply for an exception. SystemExit is raised again, since it ends the server."""
    if isinstance(error, SystemExit):
        raise error
    while isinstance(error, ExceptionGroup) and error.split(ServiceFailure)[1] is None:
        error = error.exceptions[0]  # a TaskGroup has wrapped it
    if isinstance(error, ServiceFailure):
        try:
            return for_result(call, AtmiReturn(error.data, error.rcode, failed=True, exits=False))
        except Exception as unsendable:
            error = unsendable
    if isinstance(error, Rejected):
        return make_error(call["attempt"], error.args[0]), NIL
    report = ErrorReply(Code.TPESVCERR, _summary(error), traceback=own_traceback(error))
    return make_error(call["attempt"], report), NIL


def _reply_with_rcode(call: Header, result: AtmiReturn) -> Header:
    if not isinstance(result.rcode, int) or not -(2**63) <= result.rcode < 2**63:
        raise TypeError("rcode must be a 64-bit integer")
    if not result.failed:
        return make_reply(call["attempt"], int(result.rcode))
    message = f"{call['service']} failed"
    if call.get("send"):  # no caller will see the data
        message += f" with rcode {result.rcode}: {result.data!r}"[:_MAX_MESSAGE]
    failure = ErrorReply(Code.TPESVCFAIL, message, int(result.rcode), leaving=result.exits)
    return make_error(call["attempt"], failure)


def _summary(error: BaseException) -> str:
    try:
        text = str(error)
    except Exception:
        text = ""
    return f"{type(error).__name__}: {text}".removesuffix(": ")[:_MAX_MESSAGE]
