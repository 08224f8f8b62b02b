"""How a job goes on, given its items.

A parallel job starts them all. A serial one goes on after Success, or if the next item says that it runs
after a warning or an error. Otherwise it stops, and the later items stay Pending for a restart.
"""

from collections.abc import Sequence
from typing import NamedTuple

from poolmgr.batch.definitions.model.tasks import Task
from poolmgr.batch.rules.status import FAILED, FINISHED, Status


class Item(NamedTuple):
    instance: int
    task: Task
    status: Status

    def __str__(self) -> str:
        return f"{self.task.name} ({self.instance})"


class Step(NamedTuple):
    release: Sequence[Item] = ()
    ending: Status | None = None
    message: str | None = None


def step(job: Task, items: Sequence[Item], *, beginning: bool) -> Step:
    """`beginning`: the job has just started or restarted, so its next item runs whatever came before."""
    left = [item for item in items if item.status not in FINISHED]
    if not left:
        return _ending(items)
    if job.mode == "parallel":
        return Step([item for item in left if item.status is Status.PENDING])
    following = left[0]
    if following.status is not Status.PENDING:
        return Step()
    before = [] if beginning else items[: items.index(following)]
    ran = [item for item in before if item.status is not Status.CANCELLED]
    for last in (*ran[-1:], *before[-1:]):
        if not _runs_after(following.task, last.status):
            ending = Status.CANCELLED if last.status is Status.CANCELLED else Status.ERROR
            return Step((), ending, f"it stopped before {following}, as {last} ended as {last.status}")
    return Step([following])


def _runs_after(task: Task, status: Status) -> bool:
    if status is Status.SUCCESS_WITH_WARNING:
        return task.run_always_on_warning
    return status is Status.SUCCESS or (status in FAILED and task.run_always_on_error)


def _ending(items: Sequence[Item]) -> Step:
    for status in (Status.ERROR, Status.NOT_SUCCESSFUL, Status.CANCELLED, Status.SUCCESS_WITH_WARNING):
        if such := [item for item in items if item.status is status]:
            more = f" and {len(such) - 1} more" * (len(such) > 1)
            return Step((), status, f"{such[0]}{more} ended as {status}")
    return Step((), Status.SUCCESS)
