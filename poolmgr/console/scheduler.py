"""The batch scheduler that the console shows."""

import threading
from collections.abc import Callable

from poolmgr.batch.api.context import BatchContext
from poolmgr.batch.api.scheduler import Scheduler


class LazyScheduler:
    """It is opened when first needed, since a domain may have no scheduler, or gain one by a reload."""

    def __init__(self, locate: Callable[[], str]) -> None:
        self._locate = locate
        self._lock = threading.Lock()
        self._scheduler: Scheduler | None = None

    @property
    def scheduler(self) -> Scheduler:
        with self._lock:
            if self._scheduler is None:
                self._scheduler = Scheduler(self._locate())
            return self._scheduler

    @property
    def batch(self) -> BatchContext:
        return self.scheduler._batch

    def warning(self) -> str | None:
        """What to tell the user, if a page has opened the scheduler and the last good file is in use."""
        return self.batch.warning() if self._scheduler else None
