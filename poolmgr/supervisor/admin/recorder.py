"""The times of requests, kept while `poolmgr record` keeps asking for them. Never a payload."""

import itertools
import os
from collections import deque
from typing import Any

from poolmgr.core.domain import Domain
from poolmgr.core.model.request import Request

_KEPT = 50_000
_LAPSE = 10.0  # seconds without a question, after which nothing is kept


class Recorder:
    def __init__(self, domain: Domain) -> None:
        self._domain = domain
        self._rows: deque[tuple[float, str, float | None, int | None]] = deque(maxlen=_KEPT)
        self._count = 0

    def since(self, cursor: tuple[int, int] | None) -> dict[str, Any]:
        """The requests that have ended since the answer that gave `cursor`. Any number may ask.

        A row is the arrival time, the service, the seconds that it ran (None if it never did, or its server
        died) and the priority that it asked for. `lost` counts those that ended unseen, where that is known.
        """
        domain = self._domain
        domain.broker.tap = self._note
        domain.timers.set(self, domain.now + _LAPSE, self._lapse)
        same_life = cursor is not None and cursor[0] == os.getpid()
        new = self._count - cursor[1] if cursor and same_life else 0
        rows = list(itertools.islice(reversed(self._rows), max(0, new)))[::-1]
        return {
            "now": domain.now,
            "cursor": (os.getpid(), self._count),
            "rows": rows,
            "lost": new - len(rows),
        }

    def _note(self, request: Request, arrived: float, took: float | None) -> None:
        self._rows.append((arrived, request.service, took, request.asked_priority))
        self._count += 1

    def _lapse(self, _: object, now: float) -> None:
        self._domain.broker.tap = None
        self._rows.clear()
