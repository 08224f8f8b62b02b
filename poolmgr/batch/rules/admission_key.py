"""What decides whether a request may start.

Requests with the same terms and rank form a lane, in which only the due time sets one apart. The rules
look at each lane once, so a blocked lane costs the same however long it is.
"""

from enum import IntEnum
from typing import NamedTuple

from poolmgr.batch.definitions.model.tasks import Task
from poolmgr.batch.definitions.model.values import Model


class AdmissionKey(Model):
    task: Task  # without its params and items, which are in the requests
    user: str
    server: str | None = None  # the one asked for
    within: tuple[str, ...] = ()  # the jobs that it is an item of

    @property
    def is_job(self) -> bool:
        return self.task.mode is not None


class Rank(IntEnum):
    REPEAT = 0  # a retry, a restart or a recovery
    ITEM = 1  # of a job that has started
    FRESH = 2


class Lane(NamedTuple):
    key: int
    terms: AdmissionKey
    rank: Rank
    due: float  # of its first request


class Slot(NamedTuple):
    """What an active request takes up."""

    terms: AdmissionKey
    server: str
    assignment: str | None
