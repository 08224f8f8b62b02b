"""Says when the claims of another boot of the domain have ended. Time alone never ends a live one's."""

import math

from sqlalchemy import delete, or_, select, update

from poolmgr.messages.schema import NO_DOMAIN, State, domains, holders, messages
from poolmgr.store.database import Transaction

LEASE = 15.0  # seconds
RENEW_EVERY = 3.0


def register(transaction: Transaction, domain: str) -> None:
    """List a domain as a user of the database. The first adopts what was enqueued before any was listed."""
    transaction.execute(
        transaction.database.backend.insert_new(domains), {"domain": domain, "is_full": False}
    )
    if transaction.execute(select(domains.c.domain)).scalars().all() == [domain]:
        unowned = messages.c.domain == NO_DOMAIN, messages.c.state == State.NEW
        others = messages.alias()
        repeated = select(others.c.number).where(
            others.c.domain == domain, others.c.service == messages.c.service, others.c.key == messages.c.key
        )
        transaction.execute(delete(messages).where(*unowned, repeated.exists()))
        transaction.execute(update(messages).where(*unowned).values(domain=domain))


class Lease:
    def __init__(self, domain: str, holder: str, place: str) -> None:
        """Only one boot at a time can have a `place`."""
        self.holder = holder
        self._row = {"holder": holder, "domain": domain, "place": place}
        self._renewed_at = -math.inf
        self._unbroken_since = math.inf

    def renew(self, transaction: Transaction) -> list[str]:
        """Renew this lease, and end those that are over. Return the holders that are left."""
        now, c = transaction.now, holders.c
        if now > self._renewed_at + LEASE / 2:
            self._unbroken_since = now
        self._renewed_at = now
        transaction.execute(transaction.database.backend.insert_new(holders), self._row | {"until": 0.0})
        transaction.execute(update(holders).where(c.holder == self.holder).values(until=now + LEASE))
        # After an outage of the database, the others get time to renew theirs.
        may_judge = now >= self._unbroken_since + LEASE / 2 or not transaction.database.backend.shared
        is_over = or_(c.place == self._row["place"], c.until < (now if may_judge else 0.0))
        same_domain = c.domain == self._row["domain"]
        transaction.execute(delete(holders).where(same_domain, c.holder != self.holder, is_over))
        return list(transaction.execute(select(c.holder).where(same_domain)).scalars())
