"""Removing rows for good."""

from sqlalchemy import and_, delete, select

from poolmgr.batch.rules.status import Status
from poolmgr.batch.store.records import c
from poolmgr.batch.store.schema import errands, requests, skips, terms, timings
from poolmgr.store.database import Transaction

_ROOTS = select(c.instance).where(c.parent.is_(None))
_UNPOSTED = select(errands.c.family).where(
    errands.c.state.in_(["waiting", "active", "failed"]), errands.c.family.is_not(None)
)
_CHUNK = 500


def requests_before(transaction: Transaction, cutoff: float, most: int) -> dict[int, bool]:
    """Those that ended before then and have nothing to post, and the deleted ones. A job goes whole.

    Returns each instance, and whether a runner ever had it.
    """
    purged: dict[int, bool] = {}
    for condition in (c.status == Status.DELETE.value, and_(c.ended < cutoff, c.instance.not_in(_UNPOSTED))):
        left = list(transaction.execute(_ROOTS.where(condition).limit(most)).scalars())
        while left:
            some, left = left[:_CHUNK], left[_CHUNK:]
            left += transaction.execute(select(c.instance).where(c.parent.in_(some))).scalars()
            gone = delete(requests).where(c.instance.in_(some)).returning(c.instance, c.worker, c.attempt)
            purged |= {it.instance: bool(it.worker or it.attempt > 1) for it in transaction.execute(gone)}
            for table in (errands, timings):
                transaction.execute(delete(table).where(table.c.instance.in_(some)))
    return purged


def history_before(transaction: Transaction, cutoff: float) -> None:
    """Skips and notices. One that has waited so long is kept while a distributor still tries it."""
    transaction.execute(delete(errands).where(errands.c.due < cutoff, errands.c.instance.is_(None)))
    transaction.execute(delete(skips).where(skips.c.latest < cutoff))


def unused_terms(transaction: Transaction) -> None:
    """This reads every request."""
    transaction.execute(delete(terms).where(terms.c.id.not_in(select(c.terms).distinct())))


def absent(transaction: Transaction, instances: list[int]) -> set[int]:
    if not instances:
        return set()
    between = select(c.instance).where(c.instance.between(min(instances), max(instances)))
    return set(instances) - set(transaction.execute(between).scalars())
