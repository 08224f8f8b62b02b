"""Waiting on a link's descriptor in a way that gevent can take over."""

import select

_LONGEST = 3600.0  # poll's timeout is a 32-bit count of milliseconds


class Waiter:
    def __init__(self, *fds: int) -> None:
        self._poller = select.poll()
        for fd in fds:
            self._poller.register(fd, select.POLLIN)

    def wait(self, seconds: float) -> object:
        return self._poller.poll(max(0.0, min(seconds, _LONGEST)) * 1000)
