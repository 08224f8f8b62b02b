"""What stands behind a `Run`."""

import contextlib
import json
from collections.abc import Callable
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


class DoneAlready(BaseException):
    """It ends a retry whose work has been committed."""

    def __init__(self, result: Result) -> None:
        self.result = result


class RunState:
    def __init__(
        self,
        places: StorageConfig,
        database: Database,
        task: Task,
        holder: Owner,
        report: Callable[[str], None],
    ) -> None:
        self.database, self.task, self.report = database, task, report
        self._places, self._holder = places, holder
        self.stopwatch = Stopwatch() if task.timings and holder.instance else None
        self._tenancy: RunConnection | None = None
        self._folder: Path | None = None

    def folder(self) -> Path:
        if not self._holder.instance:
            raise Error("an online run has no folder for reports")
        self._folder = Path(output.folder_of(self._places.output, self._holder.instance))
        self._folder.mkdir(parents=True, exist_ok=True)
        return self._folder

    def begin(self, attempt: int) -> None:
        """Before the function is called."""
        if self.task.tables or (attempt > 1 and has_succeeded(self._places, self._holder.instance)):
            self.tenancy()

    def tenancy(self) -> RunConnection:
        if self._tenancy is None:
            self._tenancy = RunConnection(
                self._places, self.database, self.task, self._holder, self.stopwatch
            )
            for warning in self._tenancy.warnings:
                print(f"warning: {warning}")
        if result := self._tenancy.earlier_result:
            raise DoneAlready(result)
        return self._tenancy

    def roll_back(self) -> None:
        if self._tenancy:
            self._tenancy.session.rollback()

    def end(self, result: Result) -> Result:
        if self._folder:
            with contextlib.suppress(OSError):  # unless it is empty
                self._folder.rmdir()
        try:
            if self._tenancy:
                self._tenancy.end(result)
        except (Error, SQLAlchemyError) as error:
            return Result(Status.ERROR, "its work could not be committed: " + str(error).partition("\n")[0])
        return result


def begin_run(
    places: StorageConfig,
    database: Database,
    record: RequestRecord,
    terms: AdmissionKey,
    report: Callable[[str], None],
) -> Run:
    task = terms.task
    holder = Owner(record.instance, record.submitted, record.ticket, task.name, record.worker or "")
    context = RunState(places, database, task, holder, report)
    return Run(
        instance=record.instance,
        name=task.name,
        params=json.loads(record.params),
        user=terms.user,
        run_control=record.run_control,
        server=record.server,
        attempt=record.attempt,
        job=record.parent,
        recovers=record.recovers,
        scheduled=to_datetime(record.instant),
        partition=task.partition or 1,
        partitions=task.partitions,
        _context=context,
    )
