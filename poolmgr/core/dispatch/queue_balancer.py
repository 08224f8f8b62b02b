"""The queues that offer one service, kept in order of preference so that choosing does not scan them."""

import heapq

from poolmgr.core.model.entities import Queue
from poolmgr.core.values import Phase

Cost = tuple[bool, bool, bool, bool, float, int]  # the last is the queue's place

_SEARCHED = 16  # of the better queues, for one that has room for a large request


class LoadBalancer:
    """A queue that has become worse is found out when it comes to the top. One that may have become better
    must be added to `improved`."""

    def __init__(self, balance: bool, queues: tuple[Queue, ...]) -> None:
        self.queues = queues
        self.services = 0  # that use it
        self.improved = set(queues)
        self.balance = balance
        self._places = {queue: place for place, queue in enumerate(queues)}
        self._heap: list[Cost] = []

    def best(self, size: int) -> int:
        """The place of the best queue for a request of that size."""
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
