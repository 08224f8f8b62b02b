"""Which queue takes a request for a service. The table changes as servers come and go."""

import math
from dataclasses import dataclass

from poolmgr.config.settings import Settings
from poolmgr.core.queue import Queue
from poolmgr.core.rivals import Rivals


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
        self._rivals: dict[str, Rivals] = {}  # of the others
        self._rivalries: dict[tuple[bool, tuple[Queue, ...]], Rivals] = {}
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
        queue.may_have_improved()

    def names(self) -> list[str]:
        return sorted(self._table)

    def offering(self, service: str) -> list[Route]:
        return self._table.get(service, [])

    def choose(self, service: str, size: int) -> Route | None:
        """The best open queue, even if it is full; None if there is none."""
        route = self.sole.get(service)
        if route is None and service in self._rivals:
            route = self._table[service][self._rivals[service].best(size)]
        return None if route is None or route.queue.closed else route

    def _list(self, name: str, queues: list[Queue]) -> None:
        queues.sort(key=lambda queue: (queue.pools[0].rank, queue.srvid or 0))
        routes = self._table[name] = [self._route(name, queue) for queue in queues]
        self.sole.pop(name, None)
        if (old := self._rivals.pop(name, None)) is not None:
            old.services -= 1
            if not old.services:
                del self._rivalries[old.balance, old.queues]
                for queue in old.queues:
                    queue.rivalries.remove(old)
        if len(routes) == 1:
            self.sole[name] = routes[0]
        elif routes:
            key = self._settings.balance, tuple(queues)
            if key not in self._rivalries:
                self._rivalries[key] = Rivals(*key)
                for queue in queues:
                    queue.rivalries.append(self._rivalries[key])
            self._rivals[name] = self._rivalries[key]
            self._rivals[name].services += 1

    def _route(self, name: str, queue: Queue) -> Route:
        group = queue.pools[0].entry.group
        terms = self._listed.get((name, group)) or self._listed.get((name, None)) or self._settings.unlisted
        blocktime = terms.blocktime or self._settings.blocktime
        return Route(queue, terms.load, terms.priority, terms.timeout or math.inf, blocktime, terms.retries)
