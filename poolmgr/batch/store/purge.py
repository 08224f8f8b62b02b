"""Removing rows for good."""

from sqlalchemy import delete, select

from poolmgr.batch.rules.status import Status
from poolmgr.batch.store.database import Transaction
from poolmgr.batch.store.records import c
from poolmgr.batch.store.schema import requests, skips, terms

_ROOTS = select(c.instance).where(c.parent.is_(None))
_CHUNK = 500


def requests_before(transaction: Transaction, cutoff: float, most: int) -> list[int]:
    """Those that ended before then, and the deleted ones. A job goes whole, so it may be more than `most`."""
    purged: list[int] = []
    for condition in (c.status == Status.DELETE.value, c.ended < cutoff):
        left = list(transaction.execute(_ROOTS.where(condition).limit(most)).scalars())
        while left:
            some, left = left[:_CHUNK], left[_CHUNK:]
            left += transaction.execute(select(c.instance).where(c.parent.in_(some))).scalars()
            transaction.execute(delete(requests).where(c.instance.in_(some)))
            purged += some
    return purged


def skips_before(transaction: Transaction, cutoff: float) -> None:
    transaction.execute(delete(skips).where(skips.c.latest < cutoff))


def unused_terms(transaction: Transaction) -> None:
    """This reads every request."""
    transaction.execute(delete(terms).where(terms.c.id.not_in(select(c.terms).distinct())))


def absent(transaction: Transaction, instances: list[int]) -> set[int]:
    if not instances:
        return set()
    between = select(c.instance).where(c.instance.between(min(instances), max(instances)))
    return set(instances) - set(transaction.execute(between).scalars())
