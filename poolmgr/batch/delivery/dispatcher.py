"""Delivers the outbox's messages, each in its own thread. A crash may repeat a delivery, but loses none."""

import contextlib
import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from typing import NamedTuple

from poolmgr.batch.definitions.model.definitions import Definitions
from poolmgr.batch.delivery.errors import DeliveryError
from poolmgr.batch.execution.identity import ProcessIdentity
from poolmgr.batch.rules.agents import AgentStatus
from poolmgr.batch.server_base import ServerConfig, ServerLoop, in_thread
from poolmgr.batch.store import agents, outbox
from poolmgr.batch.store.database import Database
from poolmgr.batch.store.outbox import OutboxMessage, OutboxState
from poolmgr.batch.store.records import storable
from poolmgr.errors import Error
from poolmgr.runtime.events import get_logger
from poolmgr.store.backend import DatabaseRefused, Unavailable
from poolmgr.store.database import ChangeListener, Transaction

_MAX_PER_ROUTE = 8
_LEASE = 60.0
_IDLE_POLL, _BUSY_POLL, _COALESCE_DELAY = 0.5, 0.05, 0.02
_AGENT_WAIT, _DELIVERY_WAIT = 2.0, 10.0  # seconds that a shutdown waits for each

_log = get_logger()
_Outcome = Future[str | None]


class DeliveryHandler(NamedTuple):
    """Handles one kind of message. `deliver` returns where it went, or None if there was nothing to send."""

    deliver: Callable[[OutboxMessage, Definitions, Database], str | None]
    retry_delay: Callable[[OutboxMessage, Definitions, float], float | None]  # None means to give up.


class OutboxDispatcher(ServerLoop):
    def __init__(self, config: ServerConfig, handlers: Mapping[str, DeliveryHandler]) -> None:
        self._config, self._handlers = config, handlers
        self._database = Database(config.definitions.storage.database)
        self._holder = ProcessIdentity.this().encode()
        self._active: dict[int, tuple[OutboxMessage, _Outcome]] = {}
        self._stopped_at = math.inf
        self._agent_is_up = False
        self._refusal: str | None = None
        self._has_work()  # A database that cannot be used fails the start.

    def run(self) -> None:
        with contextlib.closing(ChangeListener(self._database)) as listener:
            while True:
                listener.listen()
                waited = time.monotonic() - self._stopped_at
                self._poll()
                # While the agent is up, its notice of the shutdown may be still to come.
                if waited >= (_DELIVERY_WAIT if self._active else _AGENT_WAIT * self._agent_is_up):
                    break
                listener.wait(_BUSY_POLL if self._active else _IDLE_POLL)
                time.sleep(_COALESCE_DELAY)
        with contextlib.suppress(Unavailable), self._database.locked_transaction() as transaction:
            for message, _ in self._active.values():  # A delivery that is cut off costs no attempt.
                spent = message.attempts - 1
                outbox.write(transaction, message, OutboxState.WAITING, attempts=spent, due=transaction.now)

    def stop(self) -> None:
        self._stopped_at = time.monotonic()

    def _poll(self) -> None:
        try:
            if self._has_work():
                self._dispatch()
            self._refusal = None
        except DatabaseRefused as error:  # It may concern only the outbox, so the agent may not see it.
            if str(error) != self._refusal:
                _log.error("outbox_refused", message=f"{error}; nothing is delivered until that is corrected")
            self._refusal = str(error)
        except Unavailable:  # The agent reports an outage.
            pass

    def _has_work(self) -> bool:
        """Look for work without taking the lock, since every change in the scheduler wakes the dispatcher."""
        with self._database.reading() as transaction:
            own = agents.read(transaction, self._config.definitions).get(self._config.name)
            self._agent_is_up = own is not None and own.state.status is not AgentStatus.DOWN
            held = [message for message, _ in self._active.values()]
            return (
                any(outcome.done() for _, outcome in self._active.values())
                or any(message.due - transaction.now < _LEASE / 2 for message in held)
                or bool(self._orphans(transaction) or self._next_due(transaction, held))
            )

    def _dispatch(self) -> None:
        """Record finished deliveries, renew the leases of the others, and start those that are due."""
        held: dict[int, OutboxMessage] = {}
        with self._database.locked_transaction() as transaction:
            due = transaction.now + _LEASE
            for message, outcome in self._active.values():
                if outcome.done():
                    self._record(transaction, message, outcome)
                else:
                    held[message.id] = message._replace(due=due)
                    outbox.write(transaction, message, OutboxState.ACTIVE, due=due)
            for message in self._orphans(transaction):
                self._fail(transaction, message, Error("its distributor died"))
            while waiting := self._next_due(transaction, held.values()):
                state, attempts = OutboxState.ACTIVE, waiting.attempts + 1
                outbox.write(transaction, waiting, state, holder=self._holder, attempts=attempts, due=due)
                held[waiting.id] = waiting._replace(state=state, attempts=attempts, due=due)
        running = {(message.id, message.attempts): outcome for message, outcome in self._active.values()}
        self._active = {
            it.id: (it, running.get((it.id, it.attempts)) or self._start(it)) for it in held.values()
        }

    def _next_due(self, transaction: Transaction, held: Iterable[OutboxMessage]) -> OutboxMessage | None:
        full = [route for route, count in Counter(it.route for it in held).items() if count >= _MAX_PER_ROUTE]
        message = outbox.first_waiting(transaction, self._config.name, full)
        return message if message and message.due <= transaction.now else None

    def _orphans(self, transaction: Transaction) -> list[OutboxMessage]:
        def is_lost(message: OutboxMessage) -> bool:
            holder = ProcessIdentity.decode(message.holder or "")
            return message.due < transaction.now or (holder.is_local and holder.process.wait(0))

        conditions = outbox.c.state == OutboxState.ACTIVE.value, outbox.c.id.not_in(self._active)
        others = outbox.where(transaction, *conditions)
        return [it for it in others if it.server in (None, self._config.name) and is_lost(it)]

    def _start(self, message: OutboxMessage) -> _Outcome:
        def deliver() -> str | None:
            return self._handlers[message.kind].deliver(message, self._config.definitions, self._database)

        return in_thread(deliver, f"poolmgr-{message.kind}")

    def _record(self, transaction: Transaction, message: OutboxMessage, outcome: _Outcome) -> None:
        if (error := outcome.exception()) is not None:
            self._fail(transaction, message, error)
        elif (address := outcome.result()) is None:
            outbox.remove(transaction, outbox.c.id == message.id)
        else:
            outbox.write(transaction, message, OutboxState.DONE, message=storable(address))

    def _fail(self, transaction: Transaction, message: OutboxMessage, error: BaseException) -> None:
        cause = storable(str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}")
        delay = self._handlers[message.kind].retry_delay(message, self._config.definitions, transaction.now)
        if delay is not None and isinstance(error, DeliveryError):
            delay = None if error.permanent else max(delay, error.retry_after)
        state = OutboxState.FAILED if delay is None else OutboxState.WAITING
        if outbox.write(transaction, message, state, due=transaction.now + (delay or 0), message=cause):
            attempt = f"{message.kind} {message.instance or message.id}, attempt {message.attempts}"
            plan = "giving up" if delay is None else f"trying again in {delay:g} s"
            _log.warning("delivery_failed", message=f"{attempt}: {cause}; {plan}")
