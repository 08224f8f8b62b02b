"""The supervisor's poller, which calls a handler for each ready descriptor, and a stream built on it."""

import json
import select
import socket
from collections.abc import Callable
from typing import Any

from poolmgr.runtime import linux
from poolmgr.wire.json_lines import line


class Poller:
    def __init__(self) -> None:
        self._epoll = linux.poller()
        self._handlers: dict[int, Callable[[], None]] = {}
        self.fd = self._epoll.fileno()  # readable while any registered descriptor is ready

    def add(self, fd: int, handler: Callable[[], None]) -> None:
        self._epoll.register(fd, select.POLLIN)
        self._handlers[fd] = handler

    def want(self, fd: int, *, read: bool, write: bool) -> None:
        self._epoll.modify(fd, read * select.POLLIN | write * select.POLLOUT)

    def remove(self, fd: int) -> None:
        self._epoll.unregister(fd)
        del self._handlers[fd]

    def dispatch(self) -> None:
        events = self._epoll.poll(0)
        # One handler may close another's descriptor, and a third reuse its number.
        for fd, handler in [(fd, self._handlers.get(fd)) for fd, _ in events]:
            if handler is not None and self._handlers.get(fd) is handler:
                handler()


class JsonLineStream:
    """Exchanges JSON lines over a Unix socket, without ever blocking the loop."""

    def __init__(
        self,
        poller: Poller,
        connection: socket.socket,
        on_message: Callable[[dict[str, Any]], None],
        on_close: Callable[[], None],
    ) -> None:
        self._poller = poller
        self._socket = connection
        self._on_message = on_message
        self._on_close = on_close
        self._received = bytearray()
        self._unsent = bytearray()
        connection.setblocking(False)
        poller.add(connection.fileno(), self._on_ready)

    @property
    def open(self) -> bool:
        return self._socket.fileno() >= 0

    def send(self, message: dict[str, Any]) -> None:
        """Queue a message. It is sent in the loop's next turn, after the domain's state has been saved."""
        if self.open:
            self._unsent += line(message)
            self._poller.want(self._socket.fileno(), read=True, write=True)

    def flush(self) -> None:
        try:
            del self._unsent[: self._socket.send(self._unsent)]
        except BlockingIOError:
            return
        except OSError:
            self._unsent.clear()
        if self.open:
            self._poller.want(self._socket.fileno(), read=True, write=bool(self._unsent))

    def close(self) -> None:
        if self.open:
            self._poller.remove(self._socket.fileno())
            self._socket.close()
            self._on_close()

    def finish(self) -> None:
        """Handle the messages that have arrived, and close, even if the other end is still open."""
        if self.open:
            self._socket.shutdown(socket.SHUT_RD)
        while self.open:
            self._on_ready()

    def _on_ready(self) -> None:
        if self._unsent:
            self.flush()
        try:
            data = self._socket.recv(2**18)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        self._received += data
        if b"\n" in data:
            *lines, self._received = self._received.split(b"\n")
            for text in lines:
                try:
                    message = json.loads(text)
                except ValueError:
                    message = None
                if not isinstance(message, dict):
                    self.close()
                    return
                self._on_message(message)
        if not data:
            self.close()
