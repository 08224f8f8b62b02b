"""The requests waiting in one queue: highest priority first, but every tenth is the oldest."""

from collections import OrderedDict
from collections.abc import Iterator

from poolmgr.core.request import Request

_OLDEST_EVERY = 10


class Backlog:
    """Every operation takes constant time."""

    def __init__(self) -> None:
        self.depth = 0
        self.load = 0
        self.bytes = 0
        self._by_age: OrderedDict[Request, None] = OrderedDict()
        self._by_priority: dict[int, OrderedDict[Request, None]] = {}
        self._priorities = 0  # bit n is set while a request of priority n waits
        self._taken = 0

    def __iter__(self) -> Iterator[Request]:
        return iter(self._by_age)

    def add(self, request: Request, *, front: bool) -> None:
        level = self._by_priority.get(request.priority)
        if level is None:
            level = self._by_priority[request.priority] = OrderedDict()
        level[request] = self._by_age[request] = None
        if front:
            level.move_to_end(request, last=False)
            self._by_age.move_to_end(request, last=False)
        self._priorities |= 1 << request.priority
        self.depth += 1
        self.load += request.route.load
        self.bytes += request.size

    def remove(self, request: Request) -> None:
        level = self._by_priority[request.priority]
        del level[request], self._by_age[request]
        if not level:
            self._priorities ^= 1 << request.priority
        self.depth -= 1
        self.load -= request.route.load
        self.bytes -= request.size

    def take(self) -> Request:
        self._taken += 1
        if self._taken % _OLDEST_EVERY:
            request = next(iter(self._by_priority[self._priorities.bit_length() - 1]))
        else:
            request = next(iter(self._by_age))
        self.remove(request)
        return request
