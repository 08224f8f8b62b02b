"""The requests waiting in one queue: highest priority first, but every tenth is the oldest."""

from collections import OrderedDict
from collections.abc import Iterator

from poolmgr.core.request import Request

_OLDEST_EVERY = 10


class Backlog:
    """Every operation takes constant time, on average."""

    def __init__(self) -> None:
        self.depth = 0
        self.load = 0
        self.bytes = 0
        self._by_age: OrderedDict[Request, None] = OrderedDict()
        self._priority = 0  # that they all have, as is usual; else 0, and only then is `_by_priority` kept
        self._by_priority: dict[int, OrderedDict[Request, None]] = {}
        self._taken = 0

    def __iter__(self) -> Iterator[Request]:
        return iter(self._by_age)

    def add(self, request: Request, front: bool) -> None:
        if not self.depth:
            self._priority = request.priority
        elif request.priority != self._priority:
            if not self._by_priority:
                self._by_priority[self._priority], self._priority = self._by_age.copy(), 0
            level = self._by_priority.setdefault(request.priority, OrderedDict())
            level[request] = None
            level.move_to_end(request, last=not front)
        self._by_age[request] = None
        if front:
            self._by_age.move_to_end(request, last=False)
        self.depth += 1
        self.load += request.route.load
        self.bytes += request.size

    def remove(self, request: Request) -> None:
        del self._by_age[request]
        if not self._priority:
            level = self._by_priority[request.priority]
            del level[request]
            if not level:
                del self._by_priority[request.priority]
        self.depth -= 1
        self.load -= request.route.load
        self.bytes -= request.size

    def take(self) -> Request:
        self._taken += 1
        if self._priority or not self._taken % _OLDEST_EVERY:
            request = next(iter(self._by_age))
        else:
            request = next(iter(self._by_priority[max(self._by_priority)]))  # there are 100 at most
        self.remove(request)
        return request
