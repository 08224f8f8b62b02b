"""Turning new connections away while the supervisor is nearly out of descriptors.

libzmq aborts the process when it cannot accept, and has no way to pause a listener. So the descriptor that it
accepts on is pointed at a socket that nobody can reach, and newcomers are accepted and closed here.
"""

import contextlib
import os
import socket
from collections.abc import Iterable
from functools import partial

from poolmgr.supervisor.events import Events
from poolmgr.supervisor.loop import Loop
from poolmgr.wire.addresses import bind_unix, crowded


class Overflow:
    def __init__(self, loop: Loop, events: Events, folder: str) -> None:
        self._loop = loop
        self._events = events
        self._decoy = bind_unix(f"{folder}/decoy")
        self._decoy.setblocking(False)
        os.unlink(f"{folder}/decoy")
        self._diverted: dict[int, socket.socket] = {}

    def check(self, accepting: Iterable[int]) -> None:
        if not crowded(self._decoy.fileno()):
            self.relieve()
        elif not self._diverted:
            with contextlib.suppress(OSError):
                for fd in accepting:
                    listener = self._diverted[fd] = socket.socket(fileno=os.dup(fd))
                    os.dup2(self._decoy.fileno(), fd, inheritable=False)
                    self._loop.add(listener.fileno(), partial(self._turn_away, listener))

    def relieve(self) -> None:
        while self._diverted:
            fd, listener = self._diverted.popitem()
            self._loop.remove(listener.fileno())
            os.dup2(listener.fileno(), fd, inheritable=False)
            listener.close()

    def _turn_away(self, listener: socket.socket) -> None:
        with contextlib.suppress(OSError):
            listener.accept()[0].close()
        remedy = "each connection takes one: raise `ulimit -Hn` or LimitNOFILE"
        self._events.log("warning", "turned_away", f"too few file descriptors for a new client ({remedy})")
