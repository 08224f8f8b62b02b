"""A run's private state: its database connection, report folder, timings and verdict."""

import contextlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy.exc import SQLAlchemyError

from poolmgr.batch.api.request import to_datetime
from poolmgr.batch.api.run import Run
from poolmgr.batch.definitions.model.storage import StorageConfig
from poolmgr.batch.definitions.model.tasks import Task
from poolmgr.batch.execution import output
from poolmgr.batch.parallel.allocations import Owner
from poolmgr.batch.parallel.connection import RunConnection, has_succeeded
from poolmgr.batch.rules.admission_key import AdmissionKey
from poolmgr.batch.rules.status import Status
from poolmgr.batch.store.attempts import Result
from poolmgr.batch.store.database import Database
from poolmgr.batch.store.records import RequestRecord
from poolmgr.batch.timings.stopwatch import Stopwatch
from poolmgr.errors import Error


@dataclass(eq=False)
class AlreadyCommitted(BaseException):
    """Ends a retry when an earlier attempt has committed all the work."""

    result: Result


@dataclass
class RunState:
    storage: StorageConfig
    database: Database
    task: Task
    owner: Owner
    on_progress: Callable[[str], None]
    verdict: tuple[Status, str | None] = (Status.SUCCESS, None)  # Run.warn and Run.fail set this.
    connection: RunConnection | None = None
    _folder: Path | None = None

    def __post_init__(self) -> None:
        self.stopwatch = Stopwatch() if self.task.timings and self.owner.instance else None

    def folder(self) -> Path:
        if not self.owner.instance:
            raise Error("an online run has no folder for reports")
        self._folder = Path(output.folder_of(self.storage.output, self.owner.instance))
        self._folder.mkdir(parents=True, exist_ok=True)
        return self._folder

    def begin(self, attempt: int) -> None:
        """Connect before the function is called if it needs tables, or if its work may be committed."""
        if self.task.tables or (attempt > 1 and has_succeeded(self.storage, self.owner.instance)):
            self.connect()

    def connect(self) -> RunConnection:
        if self.connection is None:
            self.connection = RunConnection(
                self.storage, self.database, self.task, self.owner, self.stopwatch
            )
            for warning in self.connection.warnings:
                print(f"warning: {warning}")
        if outcome := self.connection.owner.outcome:  # That attempt died before it told the scheduler.
            status, message = json.loads(outcome)
            raise AlreadyCommitted(Result(Status(status), message))
        return self.connection

    def roll_back(self) -> None:
        """Discard the verdict and any uncommitted work."""
        self.verdict = Status.SUCCESS, None
        if self.connection:
            self.connection.session.rollback()

    def end(self, result: Result) -> Result:
        """Commit or roll back the run's work, and return the result to record."""
        if self._folder:
            with contextlib.suppress(OSError):  # Only an empty folder is removed.
                self._folder.rmdir()
        try:
            if self.connection:
                self.connection.end(result)
        except (Error, SQLAlchemyError) as error:
            return Result(Status.ERROR, "its work could not be committed: " + str(error).partition("\n")[0])
        return result


def begin_run(
    storage: StorageConfig,
    database: Database,
    record: RequestRecord,
    key: AdmissionKey,
    on_progress: Callable[[str], None],
) -> tuple[Run, RunState]:
    task = key.task
    owner = Owner(record.instance, record.submitted, record.ticket, task.name, record.worker or "")
    state = RunState(storage, database, task, owner, on_progress)
    return Run(
        instance=record.instance,
        name=task.name,
        params=json.loads(record.params),
        user=key.user,
        run_control=record.run_control,
        server=record.server,
        attempt=record.attempt,
        job=record.parent,
        recovers=record.recovers,
        scheduled=to_datetime(record.instant),
        partition=task.partition or 1,
        partitions=task.partitions,
        _state=state,
    ), state
