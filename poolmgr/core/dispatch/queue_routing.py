"""Which queue takes a request for a service. The table changes as servers come and go."""

import heapq
import math
from collections import Counter
from collections.abc import Iterable

from poolmgr.config.settings import Settings
from poolmgr.core.dispatch.data_routing import Ranges
from poolmgr.core.model.entities import DEFAULT_ROUTE, Queue, Route, RouteKey
from poolmgr.core.values import Phase, ServiceOverride
from ubb.spelling import Speller

Cost = tuple[bool, bool, bool, bool, float, int]  # closed, busy, full, stalled, load, and the queue's index

_SEARCHED = 16  # how many of the best queues are searched for room for a large request
_NO_OVERRIDE = ServiceOverride()


class LoadBalancer:
    """Chooses the least loaded of the queues that offer one service, from a heap of their costs.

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


class Routes:
    """A change only notes which queues offer a service. The next request for it works out the choices."""

    def __init__(self, settings: Settings) -> None:
        self._table: dict[str, dict[Queue, Route]] = {}
        self.single_route: dict[str, Route] = {}  # for the services that need no choice of queue
        self._choices: dict[str, dict[RouteKey, tuple[list[Route], LoadBalancer]]] = {}
        self._balancers: dict[tuple[bool, tuple[Queue, ...]], LoadBalancer] = {}
        self._reserved: Counter[tuple[Queue, str]] = Counter()  # how many drains have closed each
        self._explanations: dict[tuple[str, RouteKey], str] = {}  # the cache of `why_no_route`
        self._speller: Speller | None = None
        self.overrides: dict[str, dict[str, ServiceOverride]] = {}  # by queue, then by service
        self.configure(settings)

    def configure(self, settings: Settings) -> None:
        self._settings = settings
        self._listed = {(service.name, service.group): service for service in settings.services}
        criteria = {criterion.name: Ranges(criterion) for criterion in settings.criteria}
        self.criteria = {it.name: criteria[it.routing] for it in settings.services if it.routing}
        for name, routes in self._table.items():
            self._table[name] = {queue: self.new_route(name, queue) for queue in routes}
            self._invalidate(name)

    def publish(self, queue: Queue, offered: frozenset[str], *changed: str) -> None:
        """Update the table for a queue. `offered` is what its servers report."""
        services = offered
        if overrides := self.overrides.get(queue.name):
            services |= {name for name, it in overrides.items() if it.routine and not queue.closed}
            services -= {name for name, it in overrides.items() if it.withdrawn}
        for name in (
            changed
            if services is queue.dispatch.services
            else (queue.dispatch.services ^ services).union(changed)
        ):
            known = name in self._table
            routes = self._table.setdefault(name, {})
            if name in services:
                routes[queue] = self.new_route(name, queue)
            else:
                routes.pop(queue, None)
            if not routes:
                del self._table[name]
            if known != bool(routes):
                self._speller = None
            self._invalidate(name)
        self._explanations.clear()
        queue.dispatch.offered, queue.dispatch.services = offered, services
        queue.invalidate_cost()

    def reserve(self, queue: Queue, services: Iterable[str], step: int) -> None:
        """Count a drain that closes (+1) or reopens (-1) these services of a queue."""
        for name in services:
            self._reserved[queue, name] += step
            if not self._reserved[queue, name]:
                del self._reserved[queue, name]
            self._invalidate(name)

    def override_of(self, queue: Queue, service: str) -> ServiceOverride:
        return self.overrides.get(queue.name, {}).get(service, _NO_OVERRIDE)

    def set_override(self, queue: Queue, service: str, override: ServiceOverride) -> None:
        self.overrides.setdefault(queue.name, {})[service] = override
        self.publish(queue, queue.dispatch.offered, service)

    def forget(self, queue: Queue) -> None:
        self.publish(queue, queue.dispatch.offered, *self.overrides.pop(queue.name, {}))

    def open_routes(self, service: str) -> list[Route]:
        """Return the routes that take a new request for a service, in whatever group."""
        queues = [
            it for it in self._offering(service) if (it, service) not in self._reserved and not it.closed
        ]
        return [self._table[service][queue] for queue in queues if not queue.entry.launch.conversational]

    def route(self, queue: Queue, service: str) -> Route:
        return self._table[service][queue]

    def routine_of(self, queue: Queue, service: str) -> str:
        return self.route(queue, service).routine or dict(queue.entry.launch.offers).get(service, service)

    def key_for(self, queue: Queue, service: str) -> RouteKey:
        """Return the narrowest key that the queue matches."""
        return RouteKey(
            queue.entry.launch.conversational, queue.entry.group if service in self.criteria else None
        )

    def choose(self, service: str, size: int, key: RouteKey) -> Route | None:
        """Return the best open queue, even if it is full, or None if there is none."""
        if service not in self.single_route and service not in self._choices:
            if service not in self._table:
                return None
            self._build_choices(service)
        route = self.single_route.get(service) if key == DEFAULT_ROUTE else None
        if route is None and (choice := self._choices.get(service, {}).get(key)):
            route = choice[0][choice[1].best(size)]
        return None if route is None or route.queue.closed else route

    def why_no_route(self, service: str, key: RouteKey) -> str:
        """Say why `choose` has found nothing."""
        if service not in self._table:
            self._speller = self._speller or Speller(self._table)
            return f"no server offers {service!r}{self._speller.hint(service)}"
        if (service, key) not in self._explanations:
            self._explanations[service, key] = self._explain(service, key)
        return self._explanations[service, key]

    def _explain(self, service: str, key: RouteKey) -> str:
        if not (
            queues := [
                it for it in self._offering(service) if it.entry.launch.conversational == key.conversational
            ]
        ):
            kind = (
                "takes only calls: its servers lack"
                if key.conversational
                else "holds only conversations: its servers have"
            )
            return f"{service} {kind} CONV=Y"
        if not (queues := [it for it in queues if key.group in (None, it.entry.group)]):
            return f"this request for {service} is routed to the group {key.group}, where no server offers it"
        queue, cause = queues[0], "it has been suspended"
        if (queue, service) in self._reserved:
            cause = f"{queue.entry.name} is finishing its accepted work, and takes no more"
        return f"{service} is not being served: {queue.closed or cause}"

    def _offering(self, service: str) -> list[Queue]:
        return sorted(self._table.get(service, ()), key=Queue.position)

    def _invalidate(self, name: str) -> None:
        self._explanations.clear()
        self.single_route.pop(name, None)
        for _, old in self._choices.pop(name, {}).values():
            old.services -= 1
            if not old.services:
                del self._balancers[old.balance, old.queues]
                for queue in old.queues:
                    queue.dispatch.balancers.remove(old)

    def _build_choices(self, name: str) -> None:
        by_key: dict[RouteKey, list[Route]] = {}
        for queue in self._offering(name):
            if not self.override_of(queue, name).suspended:
                for group in (None, queue.entry.group) if name in self.criteria else (None,):
                    key = RouteKey(queue.entry.launch.conversational, group, (queue, name) in self._reserved)
                    by_key.setdefault(key, []).append(self._table[name][queue])
        if by_key.keys() == {DEFAULT_ROUTE} and len(by_key[DEFAULT_ROUTE]) == 1:
            self.single_route[name] = by_key[DEFAULT_ROUTE][0]
        else:
            self._choices[name] = {
                key: (routes, self._balancer_for(routes)) for key, routes in by_key.items()
            }

    def _balancer_for(self, routes: list[Route]) -> LoadBalancer:
        key = self._settings.balance, tuple(route.queue for route in routes)
        if key not in self._balancers:
            self._balancers[key] = LoadBalancer(*key)
            for queue in key[1]:
                queue.dispatch.balancers.append(self._balancers[key])
        self._balancers[key].services += 1
        return self._balancers[key]

    def new_route(self, name: str, queue: Queue) -> Route:
        listed = (
            self._listed.get((name, queue.entry.group))
            or self._listed.get((name, None))
            or self._settings.unlisted
        )
        override = self.override_of(queue, name)
        return Route(
            queue,
            override.load or listed.load,
            override.priority or listed.priority,
            listed.timeout or math.inf,
            listed.blocktime or self._settings.blocktime,
            0 if queue.entry.launch.conversational else listed.retries,  # a conversation cannot be retried
            override.routine,
        )
