"""The system server's work on the database. One transaction, and so one flush, does all that is pending."""

import functools
import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from sqlalchemy import update

from poolmgr.config.settings import ServiceSettings
from poolmgr.core.values import DeliveryTerms, StoredCounts, Verdict
from poolmgr.messages import leases
from poolmgr.messages.schema import ROW_SIZE, Database, State, domains
from poolmgr.messages.table import MessageTable
from poolmgr.store.backend import Unavailable
from poolmgr.wire.codec import Header, Payload
from poolmgr.wire.messages import Claimed, Order
from poolmgr.wire.queues import Dequeue

_POLL_INTERVAL = 1.0  # seconds between looks for what `enqueue` has written, in case no notification comes
_MAX_OPEN_BYTES = 2**26  # of claimed messages, beyond which each service has only one at a time
_NO_TERMS = DeliveryTerms(0, 50, ServiceSettings.message_retries)


class CommitInDoubt(Unavailable):
    """The database failed during the commit, which may have taken effect."""


@dataclass
class Committed:
    numbers: list[int | None] = field(default_factory=list)  # for each order; None if there was no room
    # For each dequeue: a message or None. For one that only watches: whether there is a message.
    found: list[tuple[int, Header, bytes] | bool | None] = field(default_factory=list)
    settled: list[int] = field(default_factory=list)
    claimed: list[tuple[Claimed, bytes]] = field(default_factory=list)
    has_all_claims: bool = False  # `claimed` includes every earlier claim of this holder
    counts: dict[str, StoredCounts] = field(default_factory=dict)


class Cycle:
    def __init__(self, database: Database, domain: str) -> None:
        self._database = database
        self._domain = domain
        self._lease: leases.Lease | None = None  # set while this process delivers
        self._open: dict[int, Claimed] = {}
        self._must_offer_all = self._has_company = False
        self._must_recount = True
        self._renew_at = self._promote_at = 0.0
        self._is_full: bool | None = None
        self.terms: dict[str, DeliveryTerms] = {}
        self.max_bytes = math.inf
        self.verdicts: dict[int, Verdict] = {}

    @property
    def is_delivering(self) -> bool:
        return self._lease is not None

    @property
    def awaits_last_verdicts(self) -> bool:
        """Whether claims are open although nothing more may be claimed, as at the end of a shutdown."""
        return bool(self._open) and not any(terms.window for terms in self.terms.values())

    @property
    def due_at(self) -> float:
        """When to run even if nothing happens, on the monotonic clock."""
        return min(self._renew_at, self._promote_at) if self._lease else math.inf

    def deliver_as(self, lease: leases.Lease | None) -> None:
        self._lease, self._open = lease, {}
        self._must_offer_all = True
        self._renew_at = self._promote_at = 0.0

    def note_change(self) -> None:
        """Note that another program has changed the messages."""
        self._promote_at = 0.0

    def run(
        self,
        orders: Sequence[tuple[Order, Payload]],
        dequeues: Sequence[Dequeue] = (),
        *,
        may_claim: bool = True,
    ) -> Committed:
        """Raises Unavailable, or Error if the tables are those of a newer poolmgr."""
        is_committing = False
        try:
            with self._database.writing() as transaction:
                table = MessageTable(transaction, self._domain)
                result = self._change(table, orders, may_claim)
                result.found = _dequeue(table, dequeues)
                if self._lease:
                    self._flag_if_full(table)
                    result.counts = table.summary()
                table.save_totals()
                transaction.changed = bool(orders) and (self._has_company or not self._lease)
                is_committing = True
        except Unavailable as error:
            self._must_offer_all, self._is_full = True, None
            self._renew_at = self._promote_at = 0.0
            raise CommitInDoubt(str(error)) if is_committing else error from None
        self._must_offer_all, self._must_recount = False, self._must_recount and not self._lease
        self.verdicts.clear()
        return result

    def _change(
        self, table: MessageTable, orders: Sequence[tuple[Order, Payload]], may_claim: bool
    ) -> Committed:
        result, now = Committed(settled=list(self.verdicts)), time.monotonic()
        if self._lease and now >= self._renew_at:
            self._maintain(table, self._lease, now)
        table.apply(list(self.verdicts.values()))
        for claim in self.verdicts:
            self._open.pop(claim, None)
        result.numbers = self._store(table, orders)
        if self._lease is None:
            return result
        if self._must_offer_all:
            result.claimed = table.claims_of(self._lease.holder)
            self._open = {claimed.id: claimed for claimed, _ in result.claimed}
            result.has_all_claims = True
        delays = filter(None, [it.delay for it in self.verdicts.values()] + [it.delay for it, _ in orders])
        self._promote_at = min([self._promote_at, *(now + delay for delay in delays)])
        if now >= self._promote_at:
            self._promote(table, now)
        if may_claim:
            result.claimed += self._claim(table, self._lease.holder)
        return result

    def _maintain(self, table: MessageTable, lease: leases.Lease, now: float) -> None:
        leases.register(table.transaction, self._domain)
        live = lease.renew(table.transaction)
        self._has_company = len(live) > 1
        if self._must_recount and not self._has_company:
            table.recount()
        table.end_lost_claims(lambda service: self._terms_of(service).retries)
        self._renew_at = now if table.purge() else now + leases.RENEW_EVERY

    def _store(self, table: MessageTable, orders: Sequence[tuple[Order, Payload]]) -> list[int | None]:
        if not orders:
            return []
        room, fits = min(self.max_bytes - table.size, self._database.backend.spare_bytes()), []
        for order, payload in orders:
            size = len(order.to) * (len(payload) + ROW_SIZE)
            fits.append(size <= room or table.has_key(order))
            room -= size * fits[-1]
        numbers = iter(table.add([order for order, has_room in zip(orders, fits, strict=True) if has_room]))
        return [next(numbers) if has_room else None for has_room in fits]

    def _promote(self, table: MessageTable, now: float) -> None:
        has_more = table.promote(lambda service: self._terms_of(service).priority)
        due = table.now if has_more else table.next_due()
        self._promote_at = now + (_POLL_INTERVAL if due is None else min(_POLL_INTERVAL, due - table.now))

    def _claim(self, table: MessageTable, holder: str) -> list[tuple[Claimed, bytes]]:
        held, claimed = Counter(it.service for it in self._open.values()), []
        room = _MAX_OPEN_BYTES - sum(it.size for it in self._open.values())
        for service in table.services():
            most = self._terms_of(service).window - held[service]
            if most > 0 and table.count(service, State.WAITING) and (room > 0 or not held[service]):
                claimed += (found := table.claim(service, most, holder, max(room, 1)))
                room -= sum(it.size for it, _ in found)
        self._open |= {it.id: it for it, _ in claimed}
        return claimed

    def _flag_if_full(self, table: MessageTable) -> None:
        """Tell `enqueue`, which does not know the limit."""
        if (is_full := table.size + ROW_SIZE > self.max_bytes) != self._is_full:
            self._is_full = is_full
            table.transaction.execute(
                update(domains).where(domains.c.domain == self._domain).values(is_full=is_full)
            )

    def _terms_of(self, service: str) -> DeliveryTerms:
        return self.terms.get(service) or self.terms.get("", _NO_TERMS)


def _dequeue(
    table: MessageTable, dequeues: Sequence[Dequeue]
) -> list[tuple[int, Header, bytes] | bool | None]:
    """The watches come last, so that none reports a message that has just been taken."""
    taken = [table.take(it) if it.watch is None else None for it in dequeues]
    has_message = functools.cache(lambda it: table.first(it) is not None)
    return [
        message if it.watch is None else has_message(it._replace(watch=None))
        for it, message in zip(dequeues, taken, strict=True)
    ]
