"""The batch scheduler that the console shows."""

import threading
from collections.abc import Callable

from poolmgr.batch.office import Office
from poolmgr.batch.scheduler import Scheduler


class Desk:
    """It is opened when first needed, since a domain may have no scheduler, or gain one by a reload."""

    def __init__(self, locate: Callable[[], str]) -> None:
        self._locate = locate
        self._lock = threading.Lock()
        self._opened: tuple[Scheduler, Office] | None = None

    @property
    def scheduler(self) -> Scheduler:
        return self._open()[0]

    @property
    def office(self) -> Office:
        return self._open()[1]

    def _open(self) -> tuple[Scheduler, Office]:
        with self._lock:
            if self._opened is None:
                file = self._locate()
                self._opened = Scheduler(file), Office(file)
            return self._opened
