"""A request, as programs see it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, overload

from poolmgr.batch.rules.status import Status


@dataclass(frozen=True, kw_only=True)
class Request:
    instance: int
    name: str
    status: Status
    reason: str | None  # why it waits
    message: str | None  # how it ended
    progress: str | None
    exit_code: int | None
    params: dict[str, Any]
    user: str
    run_control: str | None
    key: str | None
    program: str | None  # as it was defined at the submit
    type: str
    category: str
    server: str | None  # where it started, or else the one that it asks for
    assignment: str | None
    host: str | None
    pid: int | None  # of its runner
    attempt: int
    job: int | None  # the one that it is an item of
    items: tuple[int, ...]
    recurrence: str | None
    scheduled: datetime | None
    recovers: int | None
    partition: int | None
    distribution: str | None  # Generated, Posting, Posted or Not Posted
    report: str | None  # where it can be viewed, once it is Posted
    submitted: datetime
    due: datetime
    started: datetime | None
    ended: datetime | None


@overload
def moment(seconds: float) -> datetime: ...
@overload
def moment(seconds: float | None) -> datetime | None: ...
def moment(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)


def shown(when: datetime) -> str:
    """In this host's time zone."""
    return f"{when.astimezone():%Y-%m-%d %H:%M:%S}"


def remark(request: Request) -> str:
    delay = (
        f"{request.distribution}: {request.reason}"
        if request.distribution and request.reason
        else request.reason
    )
    told = (request.message, delay) if request.ended else (delay or request.message,)
    return "; ".join(filter(None, told)) or request.report or request.progress or ""


def descendants(job: Request, get: Callable[[int], Request], depth: int = 0) -> Iterator[tuple[int, Request]]:
    """Its items and theirs, in order, each with its depth."""
    for item in map(get, job.items):
        yield depth, item
        yield from descendants(item, get, depth + 1)
