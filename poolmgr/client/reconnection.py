"""Waits in a thread for the next supervisor, and stands in for the link until then."""

import contextlib
import os
import threading
import time
import weakref

from poolmgr.client.connector import Connector, Joined
from poolmgr.errors import CallError
from poolmgr.runtime import linux
from poolmgr.wire.codec import Header, Payload

RESUME_LIMIT = 15.0  # seconds for which calls wait for the next supervisor


class Reconnected(Exception):
    """The wait is over. The argument is the new link, or the CallError that says why there is none."""


class Reconnection:
    """A `ClientLink` that discards what is sent. When the wait is over, reading it raises Reconnected."""

    local = buffered = True
    unwritten = False

    def __init__(self, connector: Connector, session: bytes) -> None:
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

    def _connect(self, connector: Connector, session: bytes) -> None:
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
