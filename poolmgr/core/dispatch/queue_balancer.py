"""Chooses the least loaded of the queues that offer one service, without scanning them all."""

import heapq

from poolmgr.core.model.entities import Queue
from poolmgr.core.values import Phase

Cost = tuple[bool, bool, bool, bool, float, int]  # closed, busy, full, stalled, load, and the queue's index

_SEARCHED = 16  # how many of the best queues are searched for room for a large request


class LoadBalancer:
    """The queues are in a heap, by cost.

    A cost that has risen is noticed when its queue reaches the top. A queue whose cost may have fallen must
    be added to `improved`.
    """

    def __init__(self, balance: bool, queues: tuple[Queue, ...]) -> None:
        self.queues = queues
        self.services = 0  # how many services use this balancer
        self.improved = set(queues)
        self.balance = balance
        self._places = {queue: place for place, queue in enumerate(queues)}
        self._heap: list[Cost] = []

    def best(self, size: int) -> int:
        """Return the index of the best queue for a request of that size."""
        heap = self._heap
        if len(heap) > 4 * len(self.queues):
            heap.clear()
            self.improved.update(self.queues)
        while self.improved:
            heapq.heappush(heap, self.cost(self.improved.pop()))
        while (cost := self.cost(queue := self.queues[heap[0][-1]])) != heap[0]:
            heapq.heapreplace(heap, cost)
        if queue.dispatch.has_room(0) and not queue.dispatch.has_room(size):
            few = len(self.queues) <= _SEARCHED
            queues = self.queues if few else [self.queues[it[-1]] for it in heap[:_SEARCHED]]
            cost = min(self.cost(queue, size) for queue in queues)
        return cost[-1]

    def cost(self, queue: Queue, size: int = 0) -> Cost:
        state = queue.dispatch
        load = (state.waiting.load + state.running_load) / (queue.phase_counts[Phase.SERVING] or 1)
        full, place = not state.has_room(size), self._places[queue]
        return bool(queue.closed), not state.free, full, queue.stalled, load if self.balance else 0, place
