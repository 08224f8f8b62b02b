"""Waits for the next supervisor, and says what becomes of each call in flight when the wait is over."""

import contextlib
import os
import threading
import time
import weakref
from collections.abc import Iterator

from poolmgr.client.call import Call
from poolmgr.client.connector import Connector, Joined
from poolmgr.errors import CallError, Code, Outcome
from poolmgr.runtime import linux
from poolmgr.wire import headers
from poolmgr.wire.codec import NIL, Header, Payload
from poolmgr.wire.transport import Message

RESUME_LIMIT = 15.0  # seconds for which calls wait for the next supervisor
LOST = "the connection to the supervisor was lost with the call in flight"


class Reconnected(Exception):
    """The wait is over. The argument is the new link, or the CallError that says why there is none."""


class Reconnection:
    """A `ClientLink` that discards what is sent. When the wait is over, reading it raises Reconnected."""

    local = buffered = True
    unwritten = False

    def __init__(self, connector: Connector, session: bytes | None) -> None:
        """Raises OSError or RuntimeError if this process may have no more descriptors or threads."""
        self._lock = threading.Lock()
        self._result: Joined | CallError | None = None
        self._is_wanted = True
        self.fds: tuple[int, ...] = (linux.eventfd(),)
        weakref.finalize(self, os.close, self.fds[0]).atexit = False
        arguments = connector, session
        threading.Thread(target=self._connect, args=arguments, name="poolmgr-reconnect", daemon=True).start()

    def readable(self) -> object:
        return self._result

    def recv_nowait(self) -> None:
        if self._result is not None:
            result, self._result = self._result, None
            raise Reconnected(result)

    def send(self, header: Header, payload: Payload) -> None:
        """The connection sends its calls when it has the new link."""

    def write(self) -> None:
        """Nothing waits to be written."""

    def close(self) -> None:
        with self._lock:
            self._is_wanted = False
            if isinstance(self._result, Joined):
                self._result.link.close()

    def _connect(self, connector: Connector, session: bytes | None) -> None:
        result: Joined | CallError
        try:
            result = connector.connect(time.monotonic() + RESUME_LIMIT, session)
        except CallError as error:
            result = error.with_traceback(None)
        with self._lock:
            self._result = result
        if self._is_wanted:
            with contextlib.suppress(OSError):
                os.write(self.fds[0], linux.EVENT)
        else:
            self.close()


def lost(detail: str = "") -> CallError:
    return CallError(Code.TPESYSTEM, Outcome.UNKNOWN, LOST + detail)


def why_ended(call: Call, joined: Joined | CallError, *, was_sent: bool) -> CallError | None:
    """Return the error of a call that cannot go on. One that was made during the wait has not been sent."""
    if isinstance(joined, CallError):
        return lost(f", and {joined.message}") if was_sent else joined
    if was_sent:
        return None if joined.resumed else lost()
    return CallError(Code.TPEBADDESC, Outcome.NOT_RUN, "it was cancelled") if "cancel" in call.notes else None


def messages_to_repeat(call: Call, header: Header, *, was_sent: bool) -> Iterator[Message]:
    header = {key: value for key, value in header.items() if key != "data"}
    if was_sent and ("service" in header or "event" in header):
        may_run, is_kept = "cancel" not in call.notes, "dropped" not in call.notes
        header = headers.sent_again(header, time.monotonic() - call.sent_at, may_run=may_run, is_kept=is_kept)
    yield header, call.payload
    if "cancel" in call.notes:
        yield headers.make_control("cancel", call.id, None), NIL
