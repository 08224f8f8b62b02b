"""The batch scheduler that the console shows."""

import threading
from collections.abc import Callable

from poolmgr.batch.api.scheduler import BatchContext, InternalScheduler


class LazyScheduler:
    """Opens the scheduler on first use, since a domain may have none, or gain one by a reload."""

    def __init__(self, locate: Callable[[], str]) -> None:
        self._locate = locate
        self._lock = threading.Lock()
        self._scheduler: InternalScheduler | None = None

    @property
    def scheduler(self) -> InternalScheduler:
        with self._lock:
            if self._scheduler is None:
                self._scheduler = InternalScheduler(self._locate())
            return self._scheduler

    @property
    def context(self) -> BatchContext:
        return self.scheduler.context

    def warning(self) -> str | None:
        """Return the warning to show if the scheduler is open and is using the last good batch file."""
        return self.context.warning() if self._scheduler else None
