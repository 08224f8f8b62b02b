"""Which queue takes a request for a service. The table changes as servers come and go."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from poolmgr.config.settings import Settings
from poolmgr.core.criteria import Ranges
from poolmgr.core.queue import Queue
from poolmgr.core.request import PLAIN, Aim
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
    routine: str | None = None  # the function that handles it, if it was advertised later


class Amendment(NamedTuple):
    """What has been changed of one service in one queue, while the domain runs."""

    routine: str | None = None  # it has been advertised
    withdrawn: bool = False
    suspended: bool = False
    load: int | None = None
    priority: int | None = None


_UNAMENDED = Amendment()


class Routes:
    def __init__(self, settings: Settings) -> None:
        self._table: dict[str, list[Route]] = {}
        self.sole: dict[str, Route] = {}  # of the services that have one queue, and nothing to choose by
        self._choices: dict[str, dict[Aim, tuple[list[Route], Rivals]]] = {}  # of the others
        self._rivalries: dict[tuple[bool, tuple[Queue, ...]], Rivals] = {}
        self.amendments: dict[str, dict[str, Amendment]] = {}  # by queue, then by service
        self.configure(settings)

    def configure(self, settings: Settings) -> None:
        self._settings = settings
        self._listed = {(service.name, service.group): service for service in settings.services}
        criteria = {criterion.name: Ranges(criterion) for criterion in settings.criteria}
        self.criteria = {it.name: criteria[it.routing] for it in settings.services if it.routing}
        for name, routes in self._table.items():
            self._list(name, [route.queue for route in routes])

    def publish(self, queue: Queue, offered: frozenset[str], *changed: str) -> None:
        """`offered` is what its servers say."""
        amendments = self.amendments.get(queue.name, {})
        services = offered | {name for name, it in amendments.items() if it.routine and not queue.closed}
        services -= {name for name, it in amendments.items() if it.withdrawn}
        for name in (queue.services ^ services).union(changed):
            others = [route.queue for route in self.offering(name) if route.queue is not queue]
            self._list(name, [*others, queue] if name in services else others)
            if not self._table[name]:
                del self._table[name]
        queue.offered, queue.services = offered, services
        queue.may_have_improved()

    def amendment(self, queue: Queue, service: str) -> Amendment:
        return self.amendments.get(queue.name, {}).get(service, _UNAMENDED)

    def amend(self, queue: Queue, service: str, amendment: Amendment) -> None:
        self.amendments.setdefault(queue.name, {})[service] = amendment
        self.publish(queue, queue.offered, service)

    def forget(self, queue: Queue) -> None:
        self.publish(queue, queue.offered, *self.amendments.pop(queue.name, {}))

    def names(self) -> list[str]:
        return sorted(self._table)

    def offering(self, service: str) -> list[Route]:
        return self._table.get(service, [])

    def choose(self, service: str, size: int, aim: Aim) -> Route | None:
        """The best open queue, even if it is full; None if there is none."""
        route = self.sole.get(service) if aim == PLAIN else None
        if route is None and (choice := self._choices.get(service, {}).get(aim)):
            route = choice[0][choice[1].best(size)]
        return None if route is None or route.queue.closed else route

    def why_none(self, service: str, aim: Aim) -> str | None:
        """Why `choose` has found nothing, although some queue offers it."""
        routes = self.offering(service)
        if not routes:
            return None
        if not (routes := [it for it in routes if it.queue.conversational == aim.conversational]):
            kind = (
                "takes only calls: its servers lack"
                if aim.conversational
                else "holds only conversations: its servers have"
            )
            return f"{service} {kind} CONV=Y"
        if not (routes := [it for it in routes if aim.group in (None, it.queue.group)]):
            return f"this request for {service} is routed to the group {aim.group}, where no server offers it"
        return f"{service} is not being served: {routes[0].queue.closed or 'it has been suspended'}"

    def _list(self, name: str, queues: list[Queue]) -> None:
        queues.sort(key=lambda queue: (queue.pools[0].rank, queue.srvid or 0))
        self._table[name] = [self._route(name, queue) for queue in queues]
        self.sole.pop(name, None)
        for _, old in self._choices.pop(name, {}).values():
            old.services -= 1
            if not old.services:
                del self._rivalries[old.balance, old.queues]
                for queue in old.queues:
                    queue.rivalries.remove(old)
        aimed: dict[Aim, list[Route]] = {}
        for route in self._table[name]:
            if not self.amendment(route.queue, name).suspended:
                for group in (None, route.queue.group) if name in self.criteria else (None,):
                    aimed.setdefault(Aim(route.queue.conversational, group), []).append(route)
        if aimed.keys() == {PLAIN} and len(aimed[PLAIN]) == 1:
            self.sole[name] = aimed[PLAIN][0]
        elif aimed:
            self._choices[name] = {aim: (routes, self._rivals(routes)) for aim, routes in aimed.items()}

    def _rivals(self, routes: list[Route]) -> Rivals:
        key = self._settings.balance, tuple(route.queue for route in routes)
        if key not in self._rivalries:
            self._rivalries[key] = Rivals(*key)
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
