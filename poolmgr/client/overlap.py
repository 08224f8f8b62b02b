"""One link made of several, for a client that has moved on and still has calls on its last machine."""

import contextlib

from poolmgr.wire.codec import Header, Payload
from poolmgr.wire.transport import ClientLink, Message


class FormerLost(Exception):
    """The argument is a former link, which has been lost."""


class Overlap:
    """A `ClientLink`. A message goes to the current link, unless it is about a call on a former one."""

    buffered = True

    def __init__(self, current: ClientLink, former: dict[ClientLink, set[int]]) -> None:
        """`former` has the ids of each link's calls."""
        self._current, self._former = current, former.copy()
        self._links = current, *former
        self.local = current.local
        self.fds = tuple(fd for link in self._links for fd in link.fds)

    @property
    def unwritten(self) -> bool:
        return any(link.unwritten for link in self._links)

    def readable(self) -> bool:
        return any(link.readable() for link in self._links)

    def recv_nowait(self) -> Message | None:
        for link in self._former:
            try:
                if link.readable() and (message := link.recv_nowait()):
                    return message
            except ConnectionError:
                raise FormerLost(link) from None
        return self._current.recv_nowait() if self._current.readable() else None

    def send(self, header: Header, payload: Payload) -> None:
        for link, ids in self._former.items():
            if header.get("id") in ids:
                with contextlib.suppress(OSError):  # the next read finds that it is lost
                    link.send(header, payload)
                return
        self._current.send(header, payload)

    def write(self) -> None:
        for link in self._former:
            with contextlib.suppress(OSError):
                link.write()
        self._current.write()

    def close(self) -> None:
        for link in self._links:
            link.close()
