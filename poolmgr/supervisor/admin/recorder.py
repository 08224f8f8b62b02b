"""Keeps the times of requests while `poolmgr record` asks for them. It never keeps a payload."""

import itertools
import os
from collections import deque
from time import monotonic
from typing import Any

from poolmgr.core.domain import Domain
from poolmgr.core.shell import RequestView
from poolmgr.core.timers import Timers

_MAX_ROWS = 50_000
_STOP_AFTER = 10.0  # seconds without a question, after which nothing is kept


class Recorder:
    def __init__(self, domain: Domain, timers: Timers) -> None:
        self._timers = timers
        self._domain = domain
        self._rows: deque[tuple[float, str, float | None, int | None]] = deque(maxlen=_MAX_ROWS)
        self._count = 0

    def since(self, cursor: tuple[int, int] | None) -> dict[str, Any]:
        """Return the requests that have ended since the answer that gave `cursor`. Several clients may ask.

        A row is the arrival time, the service, the seconds that it ran (None if it never did, or its server
        died) and the priority that it asked for. `lost` counts those that ended unseen, where that is known.
        """
        now = monotonic()
        self._domain.on_request_end(self._note)
        self._timers.set(self, now + _STOP_AFTER, self._stop)
        same_supervisor = cursor is not None and cursor[0] == os.getpid()
        new = self._count - cursor[1] if cursor and same_supervisor else 0
        rows = list(itertools.islice(reversed(self._rows), max(0, new)))[::-1]
        return {"now": now, "cursor": (os.getpid(), self._count), "rows": rows, "lost": new - len(rows)}

    def _note(self, request: RequestView, arrived: float, took: float | None) -> None:
        self._rows.append((arrived, request.service, took, request.requested_priority))
        self._count += 1

    def _stop(self, _: object, now: float) -> None:
        self._domain.on_request_end(None)
        self._rows.clear()
