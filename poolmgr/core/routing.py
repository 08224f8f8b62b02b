"""Which queue takes a request for a service. The table changes as servers come and go."""

import math
from dataclasses import dataclass

from poolmgr.config.settings import Settings
from poolmgr.core.queue import Queue
from poolmgr.core.server import Phase


@dataclass(frozen=True, slots=True)
class Route:
    """A queue that offers a service, and on what terms."""

    queue: Queue
    load: int = 0
    priority: int = 0
    timeout: float = math.inf
    blocktime: float = math.inf
    retries: int = 0


class Routes:
    def __init__(self, settings: Settings) -> None:
        self._table: dict[str, list[Route]] = {}
        self.sole: dict[str, Route] = {}  # of the services that only one queue offers
        self.configure(settings)

    def configure(self, settings: Settings) -> None:
        self._settings = settings
        self._listed = {(service.name, service.group): service for service in settings.services}
        for name, routes in self._table.items():
            self._list(name, [route.queue for route in routes])

    def publish(self, queue: Queue, services: frozenset[str]) -> None:
        for name in queue.services ^ services:
            others = [route.queue for route in self.offering(name) if route.queue is not queue]
            self._list(name, [*others, queue] if name in services else others)
            if not self._table[name]:
                del self._table[name]
        queue.services = services

    def names(self) -> list[str]:
        return sorted(self._table)

    def offering(self, service: str) -> list[Route]:
        return self._table.get(service, [])

    def choose(self, service: str, size: int) -> Route | None:
        """The best open queue, even if it is full; None if there is none."""
        routes = self._table.get(service, ())
        if len(routes) == 1:
            return None if routes[0].queue.closed else routes[0]
        balance = self._settings.balance

        def cost(route: Route) -> tuple[bool, bool, bool, float]:
            queue = route.queue
            load = (queue.waiting.load + queue.running_load) / max(1, queue.census[Phase.SERVING])
            return not queue.free, not queue.has_room(size), queue.stalled, load if balance else 0

        return min((route for route in routes if not route.queue.closed), key=cost, default=None)

    def _list(self, name: str, queues: list[Queue]) -> None:
        queues.sort(key=lambda queue: (queue.pools[0].rank, queue.srvid or 0))
        routes = self._table[name] = [self._route(name, queue) for queue in queues]
        self.sole.pop(name, None)
        if len(routes) == 1:
            self.sole[name] = routes[0]

    def _route(self, name: str, queue: Queue) -> Route:
        group = queue.pools[0].entry.group
        terms = self._listed.get((name, group)) or self._listed.get((name, None)) or self._settings.unlisted
        blocktime = terms.blocktime or self._settings.blocktime
        return Route(queue, terms.load, terms.priority, terms.timeout or math.inf, blocktime, terms.retries)
