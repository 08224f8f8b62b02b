"""What a Python process is given."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from poolmgr.batch.rules.status import Status


@dataclass
class Run:
    instance: int
    name: str
    params: dict[str, Any]
    user: str
    run_control: str | None
    server: str
    attempt: int  # 1, and one more for each retry or restart
    job: int | None  # the instance of the job that it is an item of
    recovers: int | None  # for a recovery process, the instance that failed
    scheduled: datetime | None  # for a run of a recurrence, its instant
    _report: Callable[[str], None] = field(repr=False)
    _verdict: tuple[Status, str | None] = field(default=(Status.SUCCESS, None), repr=False)

    def progress(self, text: object) -> None:
        """Say how far it has got. This never waits, so call it as often as you like."""
        self._report(str(text))

    def warn(self, message: str) -> None:
        """End as Success With Warning, once the function returns."""
        if self._verdict[0] is not Status.NOT_SUCCESSFUL:
            self._verdict = Status.SUCCESS_WITH_WARNING, str(message)

    def fail(self, message: str) -> None:
        """End as Not Successful, once the function returns. Unlike an exception, that is never retried."""
        self._verdict = Status.NOT_SUCCESSFUL, str(message)
