"""Calls, and the connection that carries them. Nothing here blocks or locks."""

import contextlib
import itertools
import math
import os
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from poolmgr.errors import CallError, Code, Outcome
from poolmgr.wire import requests
from poolmgr.wire.messages import (
    MAX_NAME,
    MAX_PAYLOAD,
    NIL,
    VERSION,
    Header,
    Malformed,
    Payload,
    decode,
    encode,
    too_large,
)
from poolmgr.wire.transport import ClientLink

Route = str | int | float | None  # the value that `*ROUTING` chooses a group by

# The header of the request that the running service was called with.
serving: ContextVar[Header | None] = ContextVar("serving", default=None)
_traceparent: ContextVar[str | None] = ContextVar("traceparent", default=None)

# The supervisor knows whether a late request started, so it is given a moment to say.
_VERDICT_WAIT = 0.5
_NEVER = math.inf
_ids = itertools.count(1)


@contextlib.contextmanager
def trace(traceparent: str | None) -> Iterator[None]:
    """Requests made within carry this W3C `traceparent`. One that is None or not valid changes nothing."""
    token = _traceparent.set(requests.traceparent(traceparent) or _traceparent.get())
    try:
        yield
    finally:
        _traceparent.reset(token)


class Call:
    """A request, and then its reply."""

    __slots__ = ("give_up", "header", "id", "listeners", "payload", "reply")

    def __init__(
        self, service: str, data: Any, timeout: float | None, priority: int | None, route: Route = None
    ) -> None:
        self.reply: Header | None = None
        self.give_up = _NEVER
        self.listeners: tuple[Callable[[], object], ...] = ()  # called when it ends
        number = self.id = next(_ids)
        self.header: Header = {"v": VERSION, "id": number, "service": service}
        if (
            priority is not None
            or route is not None
            or type(service) is not str
            or not 0 < len(service) <= MAX_NAME
        ):
            try:
                requests.service(service)
                self.header["priority"] = requests.priority(priority)
                self.header["route"] = requests.route(route)
            except Malformed as error:
                raise ValueError(str(error)) from None
        if (cause := serving.get()) is not None:
            self.header["root"] = cause.get("root", cause["request"])
            if "traceparent" in cause:
                self.header["traceparent"] = cause["traceparent"]
        if (traceparent := _traceparent.get()) is not None:
            self.header["traceparent"] = traceparent
        if timeout is not None:
            if not timeout >= 0:
                raise ValueError(f"timeout must be a number of seconds, not {timeout!r}")
            deadline = self.header["deadline"] = time.monotonic() + timeout
            self.give_up = deadline + _VERDICT_WAIT
        payload = self.payload = encode(data)
        if len(payload) > MAX_PAYLOAD:
            self.fail(Code.TPELIMIT, Outcome.NOT_RUN, too_large("request", len(payload)))

    @classmethod
    def unanswered(cls, service: str, data: Any, priority: int | None, route: Route) -> "Call":
        """A `send`, which ends once it is queued."""
        call = cls(service, data, None, priority, route)
        call.header["op"] = "send"
        return call

    @classmethod
    def of(cls, op: str, data: Any = None, timeout: float | None = None, **fields: Any) -> "Call":
        """One that is for the supervisor, not for a service."""
        call = cls(op, data, timeout, None)
        del call.header["service"]
        call.header |= fields | {"op": op}
        return call

    @contextlib.contextmanager
    def heard_by(self, listener: Callable[[], object]) -> Iterator[None]:
        self.listeners += (listener,)
        try:
            yield
        finally:
            self.listeners = tuple(other for other in self.listeners if other is not listener)

    def finish(self, reply: Header, payload: Payload) -> None:
        self.reply = reply
        self.payload = payload
        if self.listeners:
            for listener in self.listeners:
                listener()

    def fail(self, code: str, outcome: str, message: str) -> None:
        self.finish({"ok": False, "code": code, "outcome": outcome, "message": message}, NIL)

    def disown(self) -> bool:
        """Its caller has cancelled it, whatever came back. True if it never started."""
        unstarted = self.reply is not None and self.reply.get("outcome") == Outcome.NOT_RUN
        self.fail(Code.TPEBADDESC, Outcome.NOT_RUN if unstarted else Outcome.UNKNOWN, "it was cancelled")
        return unstarted

    def result(self) -> Any:
        reply = self.reply
        assert reply is not None
        try:
            data = decode(self.payload)
        except Malformed as error:
            raise CallError(Code.TPEOTYPE, Outcome.FAILED, str(error)) from None
        if reply["ok"]:
            return data
        raise CallError(reply["code"], reply["outcome"], reply["message"], data, reply.get("rcode", 0))


class Line:
    """The calls in flight to one life of a supervisor."""

    def __init__(self, link: ClientLink, closing: Callable[[], None] = lambda: None) -> None:
        self.link = link
        self._closing = closing
        self.open = True
        self.armed = False  # whether the link's descriptors would signal a new message
        self._calls: dict[int, Call | None] = {}  # None where the reply is no longer wanted
        # Marks the calls of a domain's own servers, which a shutdown still accepts.
        self._origin = os.environ.get("POOLMGR_CALLER")
        self._indirect = bool(self._origin) or not link.local

    def send(self, call: Call, blocking: bool) -> bool:
        """False if the line has gone dead; the call was then not sent."""
        link = self.link
        if self.open and (self._calls or link.buffered) and link.stirred():
            self.pump(None, True)
        if not self.open:
            return False
        header = self._addressed(call.header, blocking) if self._indirect else call.header
        self.armed = not self._calls
        self._calls[call.id] = call
        try:
            link.send(header, call.payload, call.give_up)
        except BaseException as error:
            self.forget(call)
            self._broken(error)
            return False
        call.payload = NIL
        return True

    def mention(self, op: str, call: Call) -> None:
        """Tell the supervisor something about a call in flight: "cancel" or "wait"."""
        if self._calls.get(call.id):
            self.armed = False
            header = {"v": VERSION, "op": op, "id": call.id, "from": self._origin}
            try:
                self.link.send(header, NIL, _NEVER)
            except BaseException as error:
                self._broken(error)

    def pump(self, until: Call | None = None, stirred: object = False) -> None:
        """Take in the replies that have arrived, stopping early at that of `until`."""
        self.armed = False
        try:
            while self.open:
                if not (stirred or self.link.stirred()):
                    self.armed = True
                    return
                stirred = False
                if message := self.link.take():
                    header, payload = message
                    number = header["id"]
                    if call := self._calls.get(number):
                        call.finish(header, payload)
                    elif "dropped" in header:
                        self.close(Code.TPELIMIT, header["message"])
                    self._calls.pop(number, None)
                    if call is until and call:
                        return
        except ConnectionError:
            self.close(Code.TPESYSTEM, _LOST)
        except BaseException:  # Ctrl-C, with a reply half taken
            self.close(Code.TPESYSTEM, _INTERRUPTED)
            raise

    def oldest(self) -> Call | None:
        return next(filter(None, self._calls.values()), None)

    def forget(self, call: Call) -> None:
        if call.id in self._calls:
            self._calls[call.id] = None

    def give_up(self, call: Call) -> None:
        self.forget(call)
        call.fail(Code.TPETIME, Outcome.UNKNOWN, "its deadline passed, and the supervisor has not answered")

    def close(self, code: Code, message: str) -> None:
        if self.open:
            self.open = False
            self._closing()
            self.link.close()
        while self._calls:
            if (call := self._calls.popitem()[1]) and call.reply is None:
                call.fail(code, Outcome.UNKNOWN, message)

    def _addressed(self, header: Header, blocking: bool) -> Header:
        header = header.copy()
        if not self.link.local and "deadline" in header:
            header["timeout"] = max(0.0, header.pop("deadline") - time.monotonic())
        if self._origin:
            header["from"] = self._origin
            header["wait"] = blocking and serving.get() is not None
        return header

    def _broken(self, error: BaseException) -> None:
        """A message may have gone in part, and the next would be taken for the rest of it."""
        if not isinstance(error, OSError):
            self.close(Code.TPESYSTEM, _INTERRUPTED)
            raise error
        self.pump()
        self.close(Code.TPESYSTEM, _LOST)


_INTERRUPTED = "the client was interrupted in the middle of a message"
_LOST = "the connection to the supervisor was lost with the call in flight"
