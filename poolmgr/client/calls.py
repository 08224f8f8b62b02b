"""Calls, and the connection that carries them. Nothing here blocks or locks."""

import itertools
import math
import os
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from poolmgr.errors import CallError, Code, Outcome
from poolmgr.wire import requests
from poolmgr.wire.link import ClientLink
from poolmgr.wire.messages import (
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

# The header of the request that the running service was called with.
serving: ContextVar[Header | None] = ContextVar("serving", default=None)

# The supervisor knows whether a late request started, so it is given a moment to say.
_VERDICT_WAIT = 0.5
_ids = itertools.count(1)


class Call:
    __slots__ = ("deadline", "give_up", "header", "id", "listeners", "payload", "reply")

    def __init__(self, op: str, service: str, data: Any, timeout: float | None, priority: int | None) -> None:
        self.id = next(_ids)
        self.reply: Header | None = None
        self.listeners: list[Callable[[], object]] = []
        self.header: Header = {"v": VERSION, "op": op, "id": self.id, "service": service}
        try:
            requests.service(service)
            if priority is not None:
                self.header["priority"] = requests.priority(priority)
        except Malformed as error:
            raise ValueError(str(error)) from None
        self.deadline: float | None = None
        self.give_up = math.inf
        if timeout is not None:
            if not timeout >= 0:
                raise ValueError(f"timeout must be a number of seconds, not {timeout!r}")
            self.deadline = time.monotonic() + timeout
            self.give_up = self.deadline + _VERDICT_WAIT
        self.payload: Payload = encode(data)
        if len(self.payload) > MAX_PAYLOAD:
            self.fail(Code.TPELIMIT, Outcome.NOT_RUN, too_large("request", len(self.payload)))

    def finish(self, reply: Header, payload: Payload) -> None:
        self.reply = reply
        self.payload = payload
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
        self.armed = False  # whether the link's descriptor would signal a new message
        self._calls: dict[int, Call] = {}
        # Marks the calls of a domain's own servers, which a shutdown still accepts.
        self._origin = os.environ.get("POOLMGR_CALLER")

    def send(self, call: Call, *, blocking: bool) -> bool:
        """False if the line has gone dead; the call was then not sent."""
        if self.link.lost():
            self.pump()
            return False
        header = call.header
        if call.deadline is not None:
            if self.link.local:
                header["deadline"] = call.deadline
            else:
                header["timeout"] = max(0.0, call.deadline - time.monotonic())
        if self._origin:
            header["from"] = self._origin
            header["wait"] = blocking and serving.get() is not None
        self.armed = False
        try:
            self.link.send(header, call.payload)
        except BaseException:  # Ctrl-C between two frames: the next message would become this one's payload
            self.close(Code.TPESYSTEM, "the client was interrupted while it sent another request")
            raise
        call.payload = NIL
        self._calls[call.id] = call
        return True

    def mention(self, op: str, call: Call) -> None:
        """Tell the supervisor something about a call in flight: "cancel" or "wait"."""
        if call.id in self._calls:
            self.armed = False
            self.link.send({"v": VERSION, "op": op, "id": call.id, "from": self._origin})

    def pump(self, until: Call | None = None) -> None:
        """Take in the replies that have arrived, stopping early at that of `until`."""
        while self.open:
            if not self.link.readable():
                if not self.link.lost():
                    self.armed = True
                elif self.link.readable():
                    continue
                else:
                    self.close(Code.TPESYSTEM, _LOST)
                return
            header, payload = self.link.receive()
            call = self._calls.pop(header["id"], None)
            if call is not None:
                call.finish(header, payload)
                if call is until:
                    self.armed = False
                    return

    def forget(self, call: Call) -> None:
        self._calls.pop(call.id, None)

    def give_up(self, call: Call) -> None:
        self.forget(call)
        call.fail(Code.TPETIME, Outcome.UNKNOWN, "its deadline passed, and the supervisor has not answered")

    def close(self, code: Code, message: str) -> None:
        if self.open:
            self.open = False
            self._closing()
            self.link.close()
        while self._calls:
            self._calls.popitem()[1].fail(code, Outcome.UNKNOWN, message)


_LOST = "the connection to the supervisor was lost with the call in flight"
