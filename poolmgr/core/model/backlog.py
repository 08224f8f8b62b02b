"""The requests that wait in one queue. The highest priority goes first, but every tenth is the oldest."""

from collections import OrderedDict
from collections.abc import Iterator
from typing import Generic, Protocol, TypeVar

_OLDEST_EVERY = 10


class _Queued(Protocol):
    priority: int
    load: int
    size: int


Request = TypeVar("Request", bound=_Queued)


class Backlog(Generic[Request]):
    """Every operation takes constant time, on average."""

    def __init__(self) -> None:
        self.depth = 0
        self.load = 0
        self.bytes = 0
        self._by_age: OrderedDict[Request, None] = OrderedDict()
        # Usually all the requests have one priority. Otherwise this is 0, and `_by_priority` is kept up.
        self._priority = 0
        self._by_priority: dict[int, OrderedDict[Request, None]] = {}
        self._taken = 0

    def __iter__(self) -> Iterator[Request]:
        return iter(self._by_age)

    @property
    def oldest(self) -> Request | None:
        return next(iter(self._by_age), None)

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
        self.load += request.load
        self.bytes += request.size

    def remove(self, request: Request) -> None:
        del self._by_age[request]
        if not self._priority:
            level = self._by_priority[request.priority]
            del level[request]
            if not level:
                del self._by_priority[request.priority]
        self.depth -= 1
        self.load -= request.load
        self.bytes -= request.size

    def take(self) -> Request:
        self._taken += 1
        if self._priority or not self._taken % _OLDEST_EVERY:
            request = next(iter(self._by_age))
        else:
            request = next(iter(self._by_priority[max(self._by_priority)]))  # there are at most 100 levels
        self.remove(request)
        return request
