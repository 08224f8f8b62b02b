"""Keeping new instances above those that have been used, after a restore has put the counter back."""

from sqlalchemy import func, select, text

from poolmgr.batch.store.schema import requests
from poolmgr.store.database import Transaction

_POSTGRESQL = (
    "SELECT setval(counter, :used) "
    "FROM CAST(pg_get_serial_sequence(:name, 'instance') AS regclass) AS counter "
    "WHERE coalesce(pg_sequence_last_value(counter), 0) < :used",
)
_SQLITE = (
    "INSERT INTO sqlite_sequence SELECT :name, 0 WHERE :name NOT IN (SELECT name FROM sqlite_sequence)",
    "UPDATE sqlite_sequence SET seq = :used WHERE name = :name AND seq < :used",
)


def continue_after(transaction: Transaction, used: int) -> None:
    """The transaction must be one that decides."""
    if used and used > (transaction.execute(select(func.max(requests.c.instance))).scalar() or 0):
        is_sqlite = transaction.database.backend.engine.dialect.name == "sqlite"
        for statement in _SQLITE if is_sqlite else _POSTGRESQL:
            transaction.execute(text(statement), {"name": requests.name, "used": used})
