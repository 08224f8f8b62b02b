"""Lets a caller name a service by its function."""

from typing import NamedTuple

MARK = "__poolmgr_service__"  # the attribute in which `@poolmgr.service` leaves a function's ServiceMark


class ServiceMark(NamedTuple):
    name: str
    typed: bool
    batch: int | None
