"""Delivering errands, each in a thread of its own. A crash may repeat a delivery, but loses none."""

import contextlib
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from typing import NamedTuple

from poolmgr.batch.definitions.model.definitions import Definitions
from poolmgr.batch.delivery.errors import DeliveryError
from poolmgr.batch.execution.identity import ProcessIdentity
from poolmgr.batch.rules.agents import ServerStatus
from poolmgr.batch.server_base import ServerConfig
from poolmgr.batch.store import agents, outbox
from poolmgr.batch.store.database import Database
from poolmgr.batch.store.outbox import OutboxMessage, OutboxState
from poolmgr.batch.store.records import storable
from poolmgr.errors import Error
from poolmgr.store.backend import DatabaseRefused, Unavailable
from poolmgr.store.database import ChangeListener, Transaction

_AT_ONCE = 8  # of one route
_LEASE = 60.0
_IDLE, _BUSY, _CALM = 0.5, 0.05, 0.02  # seconds between looks
_FAREWELL, _LAST_DELIVERIES = 2.0, 10.0


class DeliveryHandler(NamedTuple):
    """Of one kind of errand. `deliver` returns where it went, or None if there was nothing to deliver."""

    deliver: Callable[[OutboxMessage, Definitions, Database], str | None]
    pause: Callable[
        [OutboxMessage, Definitions, float], float | None
    ]  # after a failure at that time; None to give up


class OutboxDispatcher:
    def __init__(self, config: ServerConfig, carriers: Mapping[str, DeliveryHandler]) -> None:
        self._config = config
        self._carriers = carriers
        self._database = Database(config.definitions.storage.database)
        self._holder = ProcessIdentity.this().encode()
        self._under_way: dict[int, tuple[OutboxMessage, Future[str | None]]] = {}
        self._stopped = math.inf
        self._agent_is_up = False
        self._refusal: str | None = None
        self._has_work()  # a database that cannot be used fails the start

    def run(self) -> None:
        with contextlib.closing(ChangeListener(self._database)) as ear:
            while True:
                ear.listen()
                waited = time.monotonic() - self._stopped
                self._work()
                # While the agent is up, its notice of the shutdown may be still to come.
                if waited >= (_LAST_DELIVERIES if self._under_way else _FAREWELL * self._agent_is_up):
                    break
                ear.wait(_BUSY if self._under_way else _IDLE)
                time.sleep(_CALM)
        with contextlib.suppress(Unavailable), self._database.locked_transaction() as transaction:
            for errand, _ in self._under_way.values():  # which are cut off, and so have spent no attempt
                outbox.write(
                    transaction,
                    errand,
                    OutboxState.WAITING,
                    attempts=errand.attempts - 1,
                    due=transaction.now,
                )

    def stop(self) -> None:
        self._stopped = time.monotonic()

    def _work(self) -> None:
        """The agent reports an outage. A refusal may concern the outbox alone, so it is logged here."""
        try:
            if self._has_work():
                self._look()
            self._refusal = None
        except DatabaseRefused as error:
            if str(error) != self._refusal:
                print(f"{error}; nothing is delivered until that is corrected", flush=True)
            self._refusal = str(error)
        except Unavailable:
            pass

    def _has_work(self) -> bool:
        """By reading alone, since all the scheduler's news wakes it."""
        with self._database.reading() as transaction:
            own = agents.read(transaction, self._config.definitions).get(self._config.name)
            self._agent_is_up = own is not None and own.server.status is not ServerStatus.DOWN
            held = [errand for errand, _ in self._under_way.values()]
            return (
                any(outcome.done() for _, outcome in self._under_way.values())
                or any(errand.due - transaction.now < _LEASE / 2 for errand in held)
                or bool(self._orphans(transaction) or self._next(transaction, held))
            )

    def _look(self) -> None:
        held: dict[int, OutboxMessage] = {}
        with self._database.locked_transaction() as transaction:
            for errand, outcome in self._under_way.values():
                if outcome.done():
                    self._settle(transaction, errand, outcome)
                else:
                    held[errand.id] = errand._replace(due=transaction.now + _LEASE)
                    outbox.write(transaction, errand, OutboxState.ACTIVE, due=held[errand.id].due)
            for errand in self._orphans(transaction):
                self._fail(transaction, errand, Error("its distributor died"))
            while following := self._next(transaction, held.values()):
                taken = following._replace(
                    state=OutboxState.ACTIVE, attempts=following.attempts + 1, due=transaction.now + _LEASE
                )
                outbox.write(
                    transaction,
                    following,
                    OutboxState.ACTIVE,
                    holder=self._holder,
                    attempts=taken.attempts,
                    due=taken.due,
                )
                held[taken.id] = taken
        earlier = {(it.id, it.attempts): outcome for it, outcome in self._under_way.values()}
        self._under_way = {
            number: (errand, earlier.get((number, errand.attempts)) or self._start(errand))
            for number, errand in held.items()
        }

    def _next(self, transaction: Transaction, held: Iterable[OutboxMessage]) -> OutboxMessage | None:
        busy = Counter(errand.route for errand in held)
        full = [route for route, count in busy.items() if count >= _AT_ONCE]
        errand = outbox.first_waiting(transaction, self._config.name, full)
        return errand if errand and errand.due <= transaction.now else None

    def _orphans(self, transaction: Transaction) -> list[OutboxMessage]:
        def is_lost(errand: OutboxMessage) -> bool:
            holder = ProcessIdentity.decode(errand.holder or "")
            return errand.due < transaction.now or (holder.is_local and holder.process.wait(0))

        active = outbox.where(
            transaction, outbox.c.state == OutboxState.ACTIVE.value, outbox.c.id.not_in(self._under_way)
        )
        return [it for it in active if it.server in (None, self._config.name) and is_lost(it)]

    def _start(self, errand: OutboxMessage) -> Future[str | None]:
        outcome: Future[str | None] = Future()

        def deliver() -> None:
            try:
                outcome.set_result(
                    self._carriers[errand.kind].deliver(errand, self._config.definitions, self._database)
                )
            except Exception as error:
                outcome.set_exception(error)

        threading.Thread(target=deliver, name=f"poolmgr-{errand.kind}", daemon=True).start()
        return outcome

    def _settle(self, transaction: Transaction, errand: OutboxMessage, outcome: Future[str | None]) -> None:
        if (error := outcome.exception()) is not None:
            self._fail(transaction, errand, error)
        elif (place := outcome.result()) is None:
            outbox.remove(transaction, outbox.c.id == errand.id)
        else:
            outbox.write(transaction, errand, OutboxState.DONE, message=storable(place))

    def _fail(self, transaction: Transaction, errand: OutboxMessage, error: BaseException) -> None:
        cause = storable(str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}")
        pause = self._carriers[errand.kind].pause(errand, self._config.definitions, transaction.now)
        if pause is not None and isinstance(error, DeliveryError):
            pause = None if error.permanent else max(pause, error.retry_after)
        state = OutboxState.FAILED if pause is None else OutboxState.WAITING
        if outbox.write(transaction, errand, state, due=transaction.now + (pause or 0), message=cause):
            sequel = "giving up" if pause is None else f"trying again in {pause:g} s"
            print(
                f"{errand.kind} {errand.instance or errand.id}, attempt {errand.attempts}: {cause}; {sequel}",
                flush=True,
            )
