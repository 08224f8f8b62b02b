"""Waiting on a link's descriptor in a way that gevent can take over."""

import select

_LONGEST = 3600.0  # poll's timeout is a 32-bit count of milliseconds


class Waiter:
    def __init__(self, *fds: int, events: int = select.POLLIN) -> None:
        self._poller = select.poll()
        for fd in fds:
            self._poller.register(fd, events)

    def wait(self, seconds: float) -> object:
        return self._poller.poll(1000 * (_LONGEST if seconds > _LONGEST else seconds if seconds > 0 else 0))
