"""Shorthand for the columns of tables and of their migrations."""

from typing import Any

from sqlalchemy import Column


def required(**kinds: Any) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name, kind in kinds.items()]


def optional(**kinds: Any) -> list[Column[Any]]:
    return [Column(name, kind) for name, kind in kinds.items()]
