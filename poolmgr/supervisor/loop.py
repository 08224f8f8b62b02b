"""The descriptors that the supervisor waits on, and what to do when each is ready."""

import select
from collections.abc import Callable

from poolmgr import linux


class Loop:
    def __init__(self) -> None:
        self._poller = linux.poller()
        self._handlers: dict[int, Callable[[], None]] = {}
        self.fd = self._poller.fileno()  # readable while any of them is ready

    def add(self, fd: int, handler: Callable[[], None]) -> None:
        self._poller.register(fd, select.POLLIN)
        self._handlers[fd] = handler

    def want(self, fd: int, *, read: bool, write: bool) -> None:
        self._poller.modify(fd, read * select.POLLIN | write * select.POLLOUT)

    def remove(self, fd: int) -> None:
        self._poller.unregister(fd)
        del self._handlers[fd]

    def dispatch(self) -> None:
        events = self._poller.poll(0)
        # One handler may close another's descriptor, and a third reuse its number.
        for fd, handler in [(fd, self._handlers.get(fd)) for fd, _ in events]:
            if handler is not None and self._handlers.get(fd) is handler:
                handler()
