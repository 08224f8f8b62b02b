"""A run's connection to the application's database, from its first use to its last commit."""

import contextlib
import json
from functools import partial

from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError

from poolmgr.batch.definitions.model.storage import StorageConfig
from poolmgr.batch.definitions.model.tasks import Task
from poolmgr.batch.parallel import allocations, application, cleanup
from poolmgr.batch.parallel.allocations import Owner
from poolmgr.batch.parallel.session import Session
from poolmgr.batch.rules.status import SUCCEEDED, Status
from poolmgr.batch.store.attempts import Result
from poolmgr.batch.store.database import Database
from poolmgr.batch.store.records import Records
from poolmgr.batch.timings.stopwatch import Stopwatch
from poolmgr.errors import Error
from poolmgr.store.database import retry_while_unavailable


class RunConnection:
    def __init__(
        self, storage: StorageConfig, scheduler: Database, task: Task, owner: Owner, watch: Stopwatch | None
    ) -> None:
        self._connection = connection = application.connect(storage)
        try:
            allocations.prepare(connection)
            self.warnings = cleanup.free_abandoned(connection, scheduler)
            if owner.instance:
                owner = retry_while_unavailable(partial(_confirmed, owner, scheduler))
            application.lock(connection)
            self.owner = owner = allocations.register(connection, owner)
            tables = None if owner.outcome else task.tables
            copies = allocations.allocate(connection, owner, tables) if tables else {}
            connection.commit()
        except BaseException:
            connection.close()
            raise
        self._can_resume = task.restartable and owner.instance > 0
        if any(number == allocations.SHARED for number, _ in copies.values()):
            self.warnings.append(f"no copy is free, so {task.name} shares the base of its temporary tables")
        self.session = Session(connection, task, owner, {name: it for name, (_, it) in copies.items()}, watch)

    def end(self, result: Result) -> None:
        """Commit a success, or roll back a failure, and close. Raise if the commit fails."""
        connection, owner, done = self._connection, self.owner, False
        # What a batch run has set or made in its session must not be there for the next.
        with contextlib.ExitStack() as stack:
            stack.callback(connection.close)
            if owner.instance > 0:
                stack.callback(connection.invalidate)
            try:
                if result.status in SUCCEEDED:
                    allocations.check_fence(connection, owner, json.dumps(result[:2]))
                    allocations.release_all(connection, owner.instance)
                    connection.commit()
                    done = True
            finally:
                if owner.instance < 0 or not (done or self._can_resume):
                    with contextlib.suppress(SQLAlchemyError):  # A later run will then free them.
                        connection.rollback()
                        allocations.free(connection, owner)
                        connection.commit()


def has_succeeded(storage: StorageConfig, instance: int) -> bool:
    """Say whether an attempt has committed. Errors are ignored, since the run may need no database."""
    with contextlib.suppress(Error, SQLAlchemyError), application.connect(storage) as connection:
        return bool(connection.scalar(select(allocations.runs.c.outcome).filter_by(instance=instance)))
    return False


def _confirmed(owner: Owner, scheduler: Database) -> Owner:
    """Check that the request is still this attempt's. A stalled attempt may outlast the next one."""
    with scheduler.reading() as transaction:
        record = Records(transaction).get(owner.instance)
        if (record.status, record.ticket) != (Status.PROCESSING, owner.ticket):
            raise allocations.AllocationError(
                f"request {owner.instance} has been cancelled, or given to a later attempt"
            )
        return owner._replace(scheduler=cleanup.scheduler_id(transaction))
