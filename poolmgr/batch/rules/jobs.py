"""Which items of a job run next, and how the job ends.

A parallel job starts all its items. A serial job goes on after Success, or if the next item is marked to run
after a warning or an error. Otherwise it stops, and the later items stay Pending for a restart.
"""

from collections.abc import Sequence
from typing import NamedTuple

from poolmgr.batch.definitions.model.tasks import Task
from poolmgr.batch.rules.status import FAILED, FINISHED, Status


class JobItem(NamedTuple):
    instance: int
    task: Task
    status: Status

    def __str__(self) -> str:
        return f"{self.task.name} ({self.instance})"


class Step(NamedTuple):
    release: Sequence[JobItem] = ()  # These items join the queue.
    final_status: Status | None = None
    message: str | None = None


def step(job: Task, items: Sequence[JobItem], *, beginning: bool) -> Step:
    """Decide a job's next step. When it is `beginning` or restarting, earlier items cannot stop it."""
    unfinished = [item for item in items if item.status not in FINISHED]
    if not unfinished:
        return _final_step(items)
    if job.mode == "parallel":
        return Step([item for item in unfinished if item.status is Status.PENDING])
    next_item = unfinished[0]
    if next_item.status is not Status.PENDING:
        return Step()
    before = [] if beginning else items[: items.index(next_item)]
    ran = [item for item in before if item.status is not Status.CANCELLED]
    for last in (*ran[-1:], *before[-1:]):
        if not _runs_after(next_item.task, last.status):
            final_status = Status.CANCELLED if last.status is Status.CANCELLED else Status.ERROR
            return Step(
                (), final_status, f"the job stopped before {next_item}, because {last} ended as {last.status}"
            )
    return Step([next_item])


def _runs_after(task: Task, status: Status) -> bool:
    if status is Status.SUCCESS_WITH_WARNING:
        return task.run_always_on_warning
    return status is Status.SUCCESS or (status in FAILED and task.run_always_on_error)


def _final_step(items: Sequence[JobItem]) -> Step:
    for status in (Status.ERROR, Status.NOT_SUCCESSFUL, Status.CANCELLED, Status.SUCCESS_WITH_WARNING):
        if matching := [item for item in items if item.status is status]:
            more = f" and {len(matching) - 1} more" * (len(matching) > 1)
            return Step((), status, f"{matching[0]}{more} ended as {status}")
    return Step((), Status.SUCCESS)
