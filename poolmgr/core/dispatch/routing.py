"""Which queue takes a request for a service. The table changes as servers come and go."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from poolmgr.config.settings import Settings
from poolmgr.core.dispatch.balancer import LoadBalancer
from poolmgr.core.dispatch.criteria import Ranges
from poolmgr.core.model.queue import Queue
from poolmgr.core.model.request import DEFAULT_ROUTE, RouteKey
from ubb.spelling import Speller


@dataclass(frozen=True, slots=True)
class Route:
    """A queue that offers a service, and on what terms."""

    queue: Queue
    load: int = 0
    priority: int = 0
    timeout: float = math.inf
    blocktime: float = math.inf
    retries: int = 0
    routine: str | None = None  # the function that handles it, if it was advertised later


class ServiceOverride(NamedTuple):
    """What has been changed of one service in one queue, while the domain runs."""

    routine: str | None = None  # it has been advertised
    withdrawn: bool = False
    suspended: bool = False
    load: int | None = None
    priority: int | None = None


_UNAMENDED = ServiceOverride()


class Routes:
    """A change only notes which queues offer a service. The next request for it works out the choices."""

    def __init__(self, settings: Settings) -> None:
        self._table: dict[str, dict[Queue, Route]] = {}
        self.sole: dict[str, Route] = {}  # of the services that have one queue, and nothing to choose by
        self._choices: dict[str, dict[RouteKey, tuple[list[Route], LoadBalancer]]] = {}  # of the others
        self._rivalries: dict[tuple[bool, tuple[Queue, ...]], LoadBalancer] = {}
        self._reserved: Counter[tuple[Queue, str]] = Counter()  # by how many drains
        self._excuses: dict[tuple[str, RouteKey], str] = {}  # what `why_none` has said since the last change
        self._speller: Speller | None = None
        self.amendments: dict[str, dict[str, ServiceOverride]] = {}  # by queue, then by service
        self.configure(settings)

    def configure(self, settings: Settings) -> None:
        self._settings = settings
        self._listed = {(service.name, service.group): service for service in settings.services}
        criteria = {criterion.name: Ranges(criterion) for criterion in settings.criteria}
        self.criteria = {it.name: criteria[it.routing] for it in settings.services if it.routing}
        for name, routes in self._table.items():
            self._table[name] = {queue: self._route(name, queue) for queue in routes}
            self._outdate(name)

    def publish(self, queue: Queue, offered: frozenset[str], *changed: str) -> None:
        """`offered` is what its servers say."""
        services = offered
        if amendments := self.amendments.get(queue.name):
            services |= {name for name, it in amendments.items() if it.routine and not queue.closed}
            services -= {name for name, it in amendments.items() if it.withdrawn}
        for name in changed if services is queue.services else (queue.services ^ services).union(changed):
            known = name in self._table
            routes = self._table.setdefault(name, {})
            if name in services:
                routes[queue] = self._route(name, queue)
            else:
                routes.pop(queue, None)
            if not routes:
                del self._table[name]
            if known != bool(routes):
                self._speller = None
            self._outdate(name)
        self._excuses.clear()
        queue.offered, queue.services = offered, services
        queue.may_have_improved()

    def reserve(self, queue: Queue, services: Iterable[str], step: int) -> None:
        """Count a drain that begins (+1) or ceases (-1) to keep these services for the requests it owes."""
        for name in services:
            self._reserved[queue, name] += step
            if not self._reserved[queue, name]:
                del self._reserved[queue, name]
            self._outdate(name)

    def amendment(self, queue: Queue, service: str) -> ServiceOverride:
        return self.amendments.get(queue.name, {}).get(service, _UNAMENDED)

    def amend(self, queue: Queue, service: str, amendment: ServiceOverride) -> None:
        self.amendments.setdefault(queue.name, {})[service] = amendment
        self.publish(queue, queue.offered, service)

    def forget(self, queue: Queue) -> None:
        self.publish(queue, queue.offered, *self.amendments.pop(queue.name, {}))

    def route(self, queue: Queue, service: str) -> Route:
        return self._table[service][queue]

    def aim_at(self, queue: Queue, service: str) -> RouteKey:
        """The narrowest aim that the queue meets."""
        return RouteKey(queue.conversational, queue.group if service in self.criteria else None)

    def choose(self, service: str, size: int, aim: RouteKey) -> Route | None:
        """The best open queue, even if it is full; None if there is none."""
        if service not in self.sole and service not in self._choices:
            if service not in self._table:
                return None
            self._list(service)
        route = self.sole.get(service) if aim == DEFAULT_ROUTE else None
        if route is None and (choice := self._choices.get(service, {}).get(aim)):
            route = choice[0][choice[1].best(size)]
        return None if route is None or route.queue.closed else route

    def why_none(self, service: str, aim: RouteKey) -> str:
        """Why `choose` has found nothing."""
        if service not in self._table:
            self._speller = self._speller or Speller(self._table)
            return f"no server offers {service!r}{self._speller.hint(service)}"
        if (service, aim) not in self._excuses:
            self._excuses[service, aim] = self._excuse(service, aim)
        return self._excuses[service, aim]

    def _excuse(self, service: str, aim: RouteKey) -> str:
        if not (queues := [it for it in self._offering(service) if it.conversational == aim.conversational]):
            kind = (
                "takes only calls: its servers lack"
                if aim.conversational
                else "holds only conversations: its servers have"
            )
            return f"{service} {kind} CONV=Y"
        if not (queues := [it for it in queues if aim.group in (None, it.group)]):
            return f"this request for {service} is routed to the group {aim.group}, where no server offers it"
        queue, cause = queues[0], "it has been suspended"
        if (queue, service) in self._reserved:
            cause = f"{queue.pools[0].entry.name} is finishing its accepted work, and takes no more"
        return f"{service} is not being served: {queue.closed or cause}"

    def _offering(self, service: str) -> list[Queue]:
        return sorted(self._table[service], key=lambda queue: (queue.pools[0].rank, queue.srvid or 0))

    def _outdate(self, name: str) -> None:
        self._excuses.clear()
        self.sole.pop(name, None)
        for _, old in self._choices.pop(name, {}).values():
            old.services -= 1
            if not old.services:
                del self._rivalries[old.balance, old.queues]
                for queue in old.queues:
                    queue.rivalries.remove(old)

    def _list(self, name: str) -> None:
        aimed: dict[RouteKey, list[Route]] = {}
        for queue in self._offering(name):
            if not self.amendment(queue, name).suspended:
                for group in (None, queue.group) if name in self.criteria else (None,):
                    aim = RouteKey(queue.conversational, group, (queue, name) in self._reserved)
                    aimed.setdefault(aim, []).append(self._table[name][queue])
        if aimed.keys() == {DEFAULT_ROUTE} and len(aimed[DEFAULT_ROUTE]) == 1:
            self.sole[name] = aimed[DEFAULT_ROUTE][0]
        else:
            self._choices[name] = {aim: (routes, self._rivals(routes)) for aim, routes in aimed.items()}

    def _rivals(self, routes: list[Route]) -> LoadBalancer:
        key = self._settings.balance, tuple(route.queue for route in routes)
        if key not in self._rivalries:
            self._rivalries[key] = LoadBalancer(*key)
            for queue in key[1]:
                queue.rivalries.append(self._rivalries[key])
        self._rivalries[key].services += 1
        return self._rivalries[key]

    def _route(self, name: str, queue: Queue) -> Route:
        terms = (
            self._listed.get((name, queue.group)) or self._listed.get((name, None)) or self._settings.unlisted
        )
        amended = self.amendment(queue, name)
        return Route(
            queue,
            amended.load or terms.load,
            amended.priority or terms.priority,
            terms.timeout or math.inf,
            terms.blocktime or self._settings.blocktime,
            0 if queue.conversational else terms.retries,  # a conversation cannot begin again by itself
            amended.routine,
        )
