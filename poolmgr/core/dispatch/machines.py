"""Which requests go to the domain's other machines. The bridge carries each, as a server of this one.

- A request runs here if a slot is free. Otherwise it goes to a machine that is thought to have one. That
  machine gives it back if it has none after all.
- A machine whose requests wait says so once, and is told when another has a free slot. Each answer from
  a machine also stands for a free slot there, so one whose slots all run our requests is not asked.
- A request that no queue here can take goes to the least loaded machine that offers it, and waits there.
- Requests that wait on any machine count in the depth of every machine's queue, so that all the pools grow.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from poolmgr.core.dispatch.admission import Admission
from poolmgr.core.dispatch.dispatcher import Dispatcher
from poolmgr.core.dispatch.queue_routing import Routes
from poolmgr.core.dispatch.recovery import Recovery
from poolmgr.core.lifecycle.manager import ServerManager
from poolmgr.core.model.entities import OutsideBacklog, Queue, Request, Route, RouteKey, Server
from poolmgr.core.model.registry import Registry
from poolmgr.core.scaling.spawn_and_decay import Scaler
from poolmgr.core.shell import NetworkShell, Shell
from poolmgr.core.timers import Timers
from poolmgr.core.values import Failure, Phase, RouteValue
from poolmgr.errors import Code, Outcome
from poolmgr.wire.machines import FORGET, SILENCE, Advert, Export, MachineState, Offer, Signal, offer_key

ADVERT_INTERVAL = 0.5
_SOON = 0.1  # seconds between adverts while requests wait
_QUICK = 0.001  # seconds; a request that takes less waits a little for a local slot before it moves
_QUICK_WAIT = 0.005
_MAX_MOVES = 2  # from machine to machine


@dataclass(eq=False)
class Machine:
    name: str
    state: MachineState
    advert: Advert
    heard_at: float
    free: dict[str, int] = field(default_factory=dict)  # the slots that it is thought to have, by offer
    asked: set[str] = field(default_factory=set)  # the offers for which it has been told that requests wait
    sent: int = 0  # the LOAD of the requests that have gone to wait there since its advert
    withdrawn: set[str] = field(default_factory=set)  # the offers that it has refused since its advert
    held: Counter[str] = field(default_factory=Counter)  # its slots that our requests have, by offer

    def has_other_slots(self, key: str) -> bool:
        return self.held[key] < self.advert.offers[key].slots

    def is_free(self, key: str) -> bool:
        return self.free.get(key, 0) > 0 and self.has_other_slots(key)

    def offers(self, key: str, *, even_closing: bool = False) -> bool:
        is_open = self.state is MachineState.UP and (even_closing or not self.advert.is_closing)
        return is_open and key in self.advert.offers and key not in self.withdrawn

    def cost(self, key: str) -> tuple[bool, float, str]:
        offer = self.advert.offers[key]
        return (
            not self.is_free(key),
            self.advert.netload + (offer.load + self.sent) / (offer.slots or 1),
            self.name,
        )


class Machines:
    def __init__(
        self,
        registry: Registry,
        routes: Routes,
        manager: ServerManager,
        scaler: Scaler,
        dispatcher: Dispatcher,
        admission: Admission,
        recovery: Recovery,
        timers: Timers,
        shell: Shell,
    ) -> None:
        self._registry = registry
        self._routes = routes
        self._manager = manager
        self._scaler = scaler
        self._dispatcher = dispatcher
        self._admission = admission
        self._recovery = recovery
        self._timers = timers
        self._shell = shell
        self._outside: NetworkShell | None = None
        self._queue: Queue | None = None  # the bridge's
        self._local: dict[str, list[Queue]] = {}  # the queues behind each of this machine's offers
        self._wanted: defaultdict[Queue, dict[tuple[str, str], None]] = defaultdict(
            dict
        )  # machines and offers
        self._backlogged: set[Queue] = set()
        self._later: set[Queue] = set()  # those whose quick requests are about to be looked at again
        self._advert_at = math.inf
        self.others: dict[str, Machine] = {}
        self.problem: str | None = None  # why the bridge cannot reach NATS
        self.has_namesake = False  # another machine has this one's name
        self.on_patterns_change: Callable[[], None] = lambda: None
        dispatcher.on_waiting, dispatcher.on_free = self._share, self._tell_of_free_slots
        dispatcher.on_exported_end = self._note_answer
        admission.find_elsewhere, admission.why_nowhere = self._find_elsewhere, self._why_nowhere

    def begin(self, outside: NetworkShell, now: float) -> None:
        self._outside = outside
        self.review(now)

    def review(self, now: float) -> None:
        """Bring the offers up to date with the queues, and have them advertised."""
        network = self._registry.settings.network
        self._queue = self._registry.queues.get(network.bridge.key) if network else None
        if self._queue is None and not self.others:
            return
        if self._queue is None:
            self.others.clear()
        self._local = defaultdict(list)
        for queue in self._registry.queues.values():
            for key in self._keys_of(queue):
                self._local[key].append(queue)
        self._local = dict(self._local)
        self._note_offers(now)
        self.advertise_by(now)

    def advertise_by(self, when: float) -> None:
        if self._queue is not None and when < self._advert_at:
            self._advert_at = when
            self._timers.set(self, when, Machines._advertise)

    # What the bridge says.

    def note_machine(self, name: str, state: MachineState, advert: Advert | None, now: float) -> None:
        old = self.others.get(name)
        if state is not (old.state if old else None):
            text = f"machine {name} {'has' if state is MachineState.LEFT else 'is'} {state}"
            is_lost = state is MachineState.LOST
            self._shell.log("error" if is_lost else "info", f"machine_{state}", text, machine=name)
        machine = self.others[name] = Machine(name, state, advert or (old.advert if old else Advert()), now)
        machine.free = {key: offer.free for key, offer in machine.advert.offers.items()}
        machine.held = old.held if old else machine.held
        if machine.advert.events != (old.advert.events if old else {}):
            self.on_patterns_change()
        self._note_offers(now)
        for queue in self._registry.queues.values():
            if queue.dispatch.is_shared and queue.dispatch.waiting.in_line:
                self._share(queue, now)

    def note_signal(self, name: str, signal: Signal, key: str, count: int, now: float) -> None:
        if (machine := self.others.get(name)) is None:
            return
        if signal is Signal.FREE:
            machine.free[key] = count
            machine.asked.discard(key)
        for queue in self._local.get(key, ()):
            if signal is Signal.FREE:
                self._share(queue, now)
            else:
                self._wanted[queue][name, key] = None
                queue.dispatch.is_wanted = True
                if queue.dispatch.free:
                    self._tell_of_free_slots(queue, now)

    def note_returned(
        self, bridge: Server, attempt: int, message: str, *, begun: bool, is_busy: bool, now: float
    ) -> None:
        """Take back a call that another machine has refused, or that was lost on the way or with it."""
        failure = Failure(Code.TPESYSTEM, Outcome.UNKNOWN, message)
        request = self._dispatcher.take_from(bridge, attempt, now, has_begun=begun)
        if request is None or not request.id:  # an earlier supervisor sent it
            if not begun:
                self._recovery.note_revoked([attempt], now)
            self._recovery.note_answer(bridge, attempt, failure, now)
            return
        export, key = _export_of(request), _key(request)
        if (machine := self.others.get(export.machine)) is not None:
            machine.free[key] = 0
            machine.held[key] -= export.if_free
            if not is_busy:
                machine.withdrawn.add(key)
        if begun and not request.ended:
            if request.retries >= request.route.retries or request.has_yielded:
                self._dispatcher.drop(request, failure)
                self._shell.log("error", "request_lost", f"{request.service}: {message}", **request.trace)
                return
            request.retries += 1
            request.headers = (request.headers or {}) | {"retry": request.retries}
        self._admission.place(request, Outcome.NOT_RUN, now, front=True, needs_room=False)

    def is_awaited(self, bridge: Server, root: int | None) -> bool:
        """Return whether a shutdown must admit a call, since it comes from one that this machine exported."""
        return self._manager.closing and root in bridge.dispatch.by_root

    def why_not_import(self, service: str, value: RouteValue | None, *, if_free: bool) -> Failure | None:
        """Say why this machine does not take a request that another has sent it."""
        ranges, failure = self._routes.criteria.get(service), self._admission.why_unroutable(service, value)
        group = ranges.group_of(service, value) if ranges and not failure else None
        route = None if failure else self._routes.choose(service, 0, RouteKey(group=group))
        if route is None or route.queue not in self._local.get(offer_key(service, group), ()):
            return Failure(Code.TPENOENT, Outcome.NOT_RUN, f"{service} is not offered to other machines here")
        if if_free and not route.queue.dispatch.free:
            return Failure(Code.TPEBLOCK, Outcome.NOT_RUN, "no slot is free")
        return None

    def tell_others(self, event: str, payload: object) -> None:
        """Pass an event on to the subscriptions of other machines' clients."""
        if self._outside and (bridge := self._bridge()):
            self._outside.broadcast(bridge, event, payload)

    # Sending requests.

    def _share(self, queue: Queue, now: float) -> None:
        """Move a queue's waiting requests to the machines that have free slots, or ask for some."""
        state, bridge = queue.dispatch, self._bridge()
        if bridge is None or queue in self._later:
            return
        while state.waiting.in_line and not state.free and bridge.dispatch.used < bridge.dispatch.slots:
            request = state.waiting.choose()
            if not _may_move(request):
                return
            if (
                now < request.queued_at + _QUICK_WAIT
                and 0 < next(iter(queue.servers), bridge).dispatch.pace < _QUICK
            ):
                self._later.add(queue)
                self._timers.set((queue, "share"), now + _QUICK_WAIT, self._share_later)
                return
            key = _key(request)
            able = [machine for machine in self.others.values() if machine.offers(key)]
            best = min(able, key=lambda machine: machine.cost(key), default=None)
            if best is None or not best.is_free(key):
                self._ask(bridge, able, key, now)
                return
            best.free[key] -= 1
            best.held[key] += 1
            self._dispatcher.dequeue(request, now)
            request.waited += now - request.queued_at
            self._dispatcher.requeue(request, self._route_to(best, request, if_free=True), now, front=False)

    def _share_later(self, owner: tuple[Queue, str], now: float) -> None:
        self._later.discard(owner[0])
        self._share(owner[0], now)

    def _ask(self, bridge: Server, machines: list[Machine], key: str, now: float) -> None:
        for machine in machines:
            if key not in machine.asked and machine.has_other_slots(key) and self._outside:
                machine.asked.add(key)
                self._outside.signal(bridge, machine.name, Signal.WANT, key, 0)
        self.advertise_by(now + _SOON)

    def _tell_of_free_slots(self, queue: Queue, _: float) -> None:
        queue.dispatch.is_wanted, bridge = False, self._bridge()
        for name, key in self._wanted.pop(queue, ()):
            if bridge and self._outside and key in self._local:
                self._outside.signal(bridge, name, Signal.FREE, key, _free_slots(queue))

    def _note_answer(self, request: Request, now: float) -> None:
        export, key = _export_of(request), _key(request)
        if export.if_free and (machine := self.others.get(export.machine)):
            machine.free[key] = machine.free.get(key, 0) + 1
            machine.held[key] -= 1
            for queue in self._local.get(key, ()):
                self._share(queue, now)

    def _find_elsewhere(self, request: Request) -> Route | None:
        if self._queue is None or self._queue.closed or request.conversational or request.is_stored:
            return None
        key = _key(request)
        able = [machine for machine in self.others.values() if machine.offers(key)]
        if not able and request.root != request.id:  # a closing machine may be waiting for this nested call
            able = [machine for machine in self.others.values() if machine.offers(key, even_closing=True)]
        if (best := min(able, key=lambda machine: machine.cost(key), default=None)) is None:
            return None
        route = self._route_to(best, request, if_free=False)
        best.free[key], best.sent = best.free.get(key, 0) - 1, best.sent + route.load
        return route

    def _why_nowhere(self, request: Request) -> str | None:
        service = request.service
        for name, machine in sorted(self.others.items()):
            if service in machine.advert.conversational or (
                request.conversational and machine.offers(service)
            ):
                return f"{service} is on machine {name}, and a conversation cannot cross machines"
        if names := [it.name for it in self.others.values() if _key(request) in it.advert.offers]:
            cause = self.problem or f"{', '.join(sorted(names))} cannot take it now"
            return f"this request for {service} can run only on another machine, and {cause}"
        return None

    def _route_to(self, machine: Machine, request: Request, *, if_free: bool) -> Route:
        """The other machine applies SVCTIMEOUT, since the bridge must not be killed for it."""
        assert self._queue is not None
        request.headers = (request.headers or {}) | {
            "export": Export(machine.name, if_free, request.route_value)
        }
        own = self._routes.new_route(request.service, self._queue)
        return Route(own.queue, own.load, own.priority, math.inf, own.blocktime, own.retries, None)

    def _bridge(self) -> Server | None:
        servers = self._queue.servers if self._queue else ()
        return next((server for server in servers if server.phase is Phase.SERVING), None)

    # Offers.

    def _keys_of(self, queue: Queue) -> Iterator[str]:
        """The batch scheduler's services stay on their machine, since the database joins its agents."""
        entry = queue.entry
        is_private = (
            entry.is_system
            or entry.launch.conversational
            or entry.launch.program.startswith("poolmgr.batch.")
        )
        for service in () if is_private or queue.closed else queue.dispatch.services:
            yield service
            if service in self._routes.criteria:
                yield offer_key(service, entry.group)

    def _note_offers(self, now: float) -> None:
        """Mark the queues whose requests may move, and add the other machines' backlogs to their depths."""
        shared, backlogs = set[Queue](), dict[Queue, OutsideBacklog]()
        for machine in self.others.values():
            seen = set[Queue]()  # an offer's depth is that of its whole queue, so each counts once
            for key in filter(machine.offers, self._local):
                offer, service = machine.advert.offers[key], key.partition("\0")[0]
                shared.update(self._local[key])
                if offer.depth and (queue := self._local[key][0]) not in seen and not self._manager.closing:
                    seen.add(queue)
                    first = Request(service, None, 0, None, math.inf)
                    first.queued_at, load = (
                        machine.heard_at - offer.age,
                        self._routes.new_route(service, queue).load,
                    )
                    backlog = OutsideBacklog(offer.depth, offer.depth * load, offer.depth, first)
                    backlogs[queue] = backlogs.get(queue, OutsideBacklog()).plus(backlog)
        for queue in self._registry.queues.values():
            queue.dispatch.is_shared = queue in shared
            if queue in backlogs or queue in self._backlogged:
                queue.dispatch.set_outside(remote=backlogs.get(queue, OutsideBacklog()))
                self._scaler.watch(queue, now)
        self._backlogged = set(backlogs)

    def _expire(self, now: float) -> None:
        """A new bridge cannot report the loss of a machine that it has never heard."""
        for name, machine in list(self.others.items()):
            if machine.state is MachineState.UP and now > machine.heard_at + SILENCE + ADVERT_INTERVAL:
                self.note_machine(name, MachineState.LOST, None, now)
            elif now > machine.heard_at + FORGET:
                del self.others[name]
                self.on_patterns_change()

    def _count_held(self) -> None:
        """Count afresh, since requests also end with their bridge, and outlast their supervisor."""
        for machine in self.others.values():
            machine.held.clear()
        for bridge in self._queue.servers if self._queue else ():
            for request in bridge.dispatch.running.values():
                export = _export_of(request) if "export" in (request.headers or ()) else None
                if export and export.if_free and (runner := self.others.get(export.machine)):
                    runner.held[_key(request)] += 1

    def _advertise(self, now: float) -> None:
        self._advert_at, network, bridge = math.inf, self._registry.settings.network, self._bridge()
        self._expire(now)
        self._count_held()
        queues = [
            it for it in self._registry.queues.values() if not (it.entry.is_system or it.pools[0].is_command)
        ]
        if network and bridge and self._outside:
            offers = {key: _offer(it, now) for key, it in self._local.items()}
            talkers = [
                name for it in queues if it.entry.launch.conversational for name in it.dispatch.services
            ]
            summary = {queue.name: queue_summary(queue) for queue in queues}
            advert = Advert(offers, talkers, netload=network.netload, digest=network.digest, queues=summary)
            self._outside.advertise(bridge, advert._replace(is_closing=self._manager.closing))
        self.advertise_by(
            now + (_SOON if any(it.dispatch.waiting.depth for it in queues) else ADVERT_INTERVAL)
        )


def _key(request: Request) -> str:
    return offer_key(request.service, request.route_key.group)


def _export_of(request: Request) -> Export:
    return Export(*(request.headers or {})["export"])  # after an upgrade it is a plain list


def _may_move(request: Request) -> bool:
    """Each machine claims durable messages for itself."""
    return not request.is_stored and (request.headers or {}).get("moves", 0) < _MAX_MOVES


def _free_slots(queue: Queue) -> int:
    return sum(server.dispatch.slots - server.dispatch.used for server in queue.dispatch.free)


def _offer(queues: list[Queue], now: float) -> Offer:
    serving = [server for queue in queues for server in queue.servers if server.phase is Phase.SERVING]
    oldest = [it.queued_at for queue in queues if (it := queue.dispatch.waiting.oldest) and _may_move(it)]
    return Offer(
        sum(map(_free_slots, queues)),
        sum(server.dispatch.slots for server in serving),
        sum(queue.dispatch.waiting.load + queue.dispatch.running_load for queue in queues),
        sum(queue.dispatch.waiting.depth for queue in queues) if oldest else 0,
        max(0.0, now - min(oldest, default=now)),
    )


def queue_summary(queue: Queue) -> dict[str, int]:
    counts = {
        "depth": queue.dispatch.waiting.depth,
        "servers": queue.size,
        "min": queue.min,
        "max": queue.max,
    }
    return counts | {"busy": sum(server.busy for server in queue.servers), "done": queue.stats.done}
