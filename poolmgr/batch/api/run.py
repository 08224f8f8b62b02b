"""What a Python process is given."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from poolmgr.batch.rules.status import Status

if TYPE_CHECKING:
    from poolmgr.batch.execution.run_state import RunState
    from poolmgr.batch.parallel.session import Session


@dataclass(kw_only=True)
class Run:
    instance: int
    name: str
    params: dict[str, Any]
    user: str
    run_control: str | None = None
    server: str | None = None
    attempt: int = 1  # one more for each retry or restart
    job: int | None = None  # the instance of the job that it is an item of
    recovers: int | None = None  # for a recovery process, the instance that failed
    scheduled: datetime | None = None  # the time of the recurrence that it, or its job, runs for
    partition: int = 1
    partitions: int = 1
    _context: "RunState" = field(repr=False)
    _verdict: tuple[Status, str | None] = field(default=(Status.SUCCESS, None), repr=False)

    @property
    def db(self) -> "Session":
        """Its connection to the application's database."""
        return self._context.tenancy().session

    @property
    def folder(self) -> Path:
        """Where to write reports."""
        return self._context.folder()

    def step(self, name: str) -> AbstractContextManager[None]:
        """Time a `with` block, if the process has `timings`."""
        return self._context.stopwatch.step(str(name)) if self._context.stopwatch else nullcontext()

    def progress(self, text: object) -> None:
        """Say how far it has got. This never waits, so call it as often as you like."""
        self._context.report(str(text))

    def warn(self, message: str) -> None:
        """End as Success With Warning, once the function returns."""
        if self._verdict[0] is not Status.NOT_SUCCESSFUL:
            self._verdict = Status.SUCCESS_WITH_WARNING, str(message)

    def fail(self, message: str) -> None:
        """End as Not Successful, once the function returns. Unlike an exception, that is never retried."""
        self._verdict = Status.NOT_SUCCESSFUL, str(message)
