"""Waiting for news from the database, through its restarts."""

import contextlib
import select

from poolmgr.store.backend import Subscription, Unavailable
from poolmgr.store.database import Database


class ChangeListener:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._bell: Subscription | None = None

    def listen(self) -> None:
        """Before each look at the database, so that no news between the look and the wait is missed."""
        if self._bell is not None:
            try:
                self._bell.clear()
            except Unavailable:
                self.close()
        if self._bell is None:
            with contextlib.suppress(Unavailable):
                self._bell = self._database.listen()

    @property
    def fds(self) -> list[int]:
        """Readable when there is news."""
        return [self._bell.fileno()] if self._bell else []

    def wait(self, seconds: float) -> None:
        poller = select.poll()
        for fd in self.fds:
            poller.register(fd, select.POLLIN)
        poller.poll(max(0.0, seconds) * 1000)

    def close(self) -> None:
        if self._bell is not None:
            self._bell.close()
            self._bell = None
