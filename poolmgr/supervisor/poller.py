"""The descriptors that the supervisor waits on, and what to do when each is ready.

JSON lines over a Unix socket, without ever blocking the loop.
"""

import json
import select
import socket
from collections.abc import Callable
from typing import Any

from poolmgr.runtime import linux
from poolmgr.wire.json_lines import line


class Poller:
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


class JsonLineStream:
    def __init__(
        self,
        loop: Poller,
        connection: socket.socket,
        receive: Callable[[dict[str, Any]], None],
        closed: Callable[[], None],
    ) -> None:
        self._loop = loop
        self._socket = connection
        self._receive = receive
        self._closed = closed
        self._in = bytearray()
        self._out = bytearray()
        connection.setblocking(False)
        loop.add(connection.fileno(), self._ready)

    @property
    def open(self) -> bool:
        return self._socket.fileno() >= 0

    def send(self, message: dict[str, Any]) -> None:
        """It leaves in the loop's next turn, and so after the domain's state has been saved."""
        if self.open:
            self._out += line(message)
            self._loop.want(self._socket.fileno(), read=True, write=True)

    def flush(self) -> None:
        try:
            del self._out[: self._socket.send(self._out)]
        except BlockingIOError:
            return
        except OSError:
            self._out.clear()
        if self.open:
            self._loop.want(self._socket.fileno(), read=True, write=bool(self._out))

    def close(self) -> None:
        if self.open:
            self._loop.remove(self._socket.fileno())
            self._socket.close()
            self._closed()

    def finish(self) -> None:
        """Take the messages that have arrived, refuse any more, and close, whoever holds the other end."""
        if self.open:
            self._socket.shutdown(socket.SHUT_RD)
        while self.open:
            self._ready()

    def _ready(self) -> None:
        if self._out:
            self.flush()
        try:
            data = self._socket.recv(2**18)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        self._in += data
        if b"\n" in data:
            *lines, self._in = self._in.split(b"\n")
            for text in lines:
                try:
                    message = json.loads(text)
                except ValueError:
                    message = None
                if not isinstance(message, dict):
                    self.close()
                    return
                self._receive(message)
        if not data:
            self.close()
