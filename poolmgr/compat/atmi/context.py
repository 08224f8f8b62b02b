"""What ATMI keeps for each thread: its connection, its descriptors, and its settings for the next call."""

import contextlib
import itertools
import math
import os
import secrets
import threading
import time
from dataclasses import dataclass, field
from typing import Any

from poolmgr.client.call import Call, Route
from poolmgr.client.connector import Connector
from poolmgr.client.conversation import Conversation
from poolmgr.client.session import Session
from poolmgr.compat.atmi import buffers
from poolmgr.compat.atmi import names as n
from poolmgr.errors import CallError
from poolmgr.wire import headers
from poolmgr.wire.codec import Header

_FRESH = 2.0  # seconds for which what the domain has said of its routing is believed

_local = threading.local()


@dataclass
class Context:
    user: str = ""
    name: str = ""
    pid: int = field(default_factory=os.getpid)
    session: Session = field(
        default_factory=lambda: Session(Connector(None if in_domain() else os.environ.get("TUXCONFIG")))
    )
    cltid: bytes = field(default_factory=lambda: secrets.token_bytes(16))
    calls: dict[int, Call] = field(default_factory=dict)
    talks: dict[int, tuple[Conversation, Call | None]] = field(default_factory=dict)  # with its `connect`
    times: dict[int, float] = field(default_factory=dict)  # by TPBLK_NEXT and TPBLK_ALL
    priority: int | None = None
    ending: Any = None  # of the service that is running
    _facts: dict[str, Any] = field(default_factory=dict)
    _asked: float = -math.inf
    _numbers: "itertools.count[int]" = field(default_factory=lambda: itertools.count(1))

    def join(self, user: str, name: str) -> None:
        self.user, self.name, self._asked = user, name, -math.inf
        self.facts()

    def leave(self) -> None:
        if self._facts:
            with contextlib.suppress(CallError):
                self.session.exchange(Call.for_supervisor(headers.leave_fields()))

    def facts(self) -> dict[str, Any]:
        """Asking also gives this client's name, to a new supervisor too."""
        if time.monotonic() - self._asked > _FRESH:
            join = headers.join_fields(self.user, self.name, None if in_domain() else self.pid)
            try:
                self._facts = self.session.exchange(Call.for_supervisor(join))
            except CallError as error:
                raise translated(error) from None
            self._asked = time.monotonic()
        return self._facts

    def route(self, service: str, data: Any) -> Route:
        if (name := self.facts()["fields"].get(service)) is None:
            return None
        value = data.get(name, [None])[0] if isinstance(data, dict) else None
        if not isinstance(value, str | int | float):
            raise n.refusal("TPEINVAL", f"{service} is routed by the field {name}, which this buffer lacks")
        return value

    def request(self, service: str, data: Any, timeout: float | None, fields: Header | None = None) -> Call:
        data, priority, self.priority = buffers.sent(data), self.priority, None
        if not (isinstance(service, str) and 0 < len(service) < 256):
            raise n.refusal("TPEINVAL", "a service's name has 1 to 255 characters")
        if service == ".TMIB":
            raise n.refusal("TPENOENT", ".TMIB: poolmgr does not support the MIB")
        call = Call(service, data, timeout, priority, self.route(service, data))
        call.header |= (fields or {}) | {"client": self.cltid}
        return call

    def patience(self, flags: int) -> float | None:
        """For a call that blocks. None for BLOCKTIME."""
        once = self.times.pop(n.TPBLK_NEXT, None)
        return math.inf if flags & n.TPNOTIME else once or self.times.get(n.TPBLK_ALL) or None

    def descriptor(self) -> int:
        return next(self._numbers)


def in_domain() -> bool:
    return "POOLMGR_CALLER" in os.environ


def current() -> Context:
    found: Context | None = getattr(_local, "context", None)
    return found if found and found.pid == os.getpid() else replace(Context())


def replace(context: Context) -> Context:
    _local.context = context
    return context


def translated(error: CallError) -> n.XatmiException:
    return n.refusal(error.code, error.message)
