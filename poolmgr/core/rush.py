"""A stretch of time in which a queue's servers cannot keep up."""

import math

from poolmgr.core.demand import Demand
from poolmgr.core.gains import Gains
from poolmgr.core.queue import Queue
from poolmgr.core.server import Phase

_CALM = 1.0  # seconds with a server to spare that end it


class Rush:
    def __init__(self, queue: Queue, demand: Demand, began: float, now: float) -> None:
        self.began = began
        self.gains = Gains(queue, now)
        self.missed = False  # requests waited far too long for servers that were starting
        self.load = 0.0  # on average
        self.most = 0  # requests at once
        self._demand = demand
        self._offered = demand.offered
        self._pressed_at = now
        self._steepest = 0.0

    @property
    def clearing(self) -> int:
        """The fewest servers that would have cleared its steepest part in time."""
        return math.ceil(self._steepest)

    def goes_on(self, queue: Queue, target: float, now: float) -> bool:
        if now - self._pressed_at > _CALM:
            return False
        if not queue.free:
            self._pressed_at = now
        self.most = max(self.most, queue.waiting.depth + queue.census[Phase.SERVING] - len(queue.free))
        work, seconds = self._demand.offered - self._offered, self._demand.sampled_at - self.began
        if seconds > 0:
            self.load = work / seconds
            self._steepest = max(self._steepest, work / (seconds + target))
        return True
