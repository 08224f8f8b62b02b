"""The control socket: one command for each connection, from the domain's owner or root."""

import os
import socket
from collections.abc import Callable
from time import monotonic
from typing import Any

from poolmgr.core.timers import Timers
from poolmgr.core.values import Refused
from poolmgr.supervisor.poller import JsonLineStream, Poller
from poolmgr.wire.json_lines import is_admin, make_reply

Done = Callable[[Any], None]  # takes a command's result, or the Refused that ended it

_PAUSE = 0.1  # seconds without accepting, when no descriptor is free


class ControlSocket:
    def __init__(
        self, poller: Poller, timers: Timers, fd: int, perform: Callable[[dict[str, Any], Done], None]
    ) -> None:
        self._poller = poller
        self._timers = timers
        self._perform = perform
        self._streams: set[JsonLineStream] = set()
        self.listen(fd)

    def listen(self, fd: int) -> None:
        listener = socket.socket(fileno=os.dup(fd))
        listener.setblocking(False)
        self._poller.add(listener.fileno(), lambda: self._accept(listener))

    def flush(self) -> None:
        for stream in self._streams:
            stream.flush()

    def _accept(self, listener: socket.socket) -> None:
        try:
            connection, _ = listener.accept()
        except BlockingIOError:
            return
        except OSError:  # no descriptor is free; the command waits in the backlog
            fd = listener.fileno()
            self._poller.want(fd, read=False, write=False)
            self._timers.set(
                self, monotonic() + _PAUSE, lambda *_: self._poller.want(fd, read=True, write=False)
            )
            return
        allowed = is_admin(connection)

        def done(result: Any) -> None:
            stream.send(make_reply(result))

        def receive(message: dict[str, Any]) -> None:
            if allowed:
                self._perform(message, done)
            else:
                done(Refused("only root and the user who booted the domain may run this command"))

        stream: JsonLineStream = JsonLineStream(
            self._poller, connection, receive, lambda: self._streams.discard(stream)
        )
        self._streams.add(stream)
