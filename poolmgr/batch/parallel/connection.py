"""A run's stay in the application's database, from its first use to its end."""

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
        self,
        places: StorageConfig,
        scheduler: Database,
        task: Task,
        holder: Owner,
        stopwatch: Stopwatch | None,
    ) -> None:
        self._connection = connection = application.connect(places)
        try:
            allocations.prepare(connection)
            self.warnings = cleanup.sweep(connection, scheduler)
            holder = (
                retry_while_unavailable(partial(_confirmed, holder, scheduler)) if holder.instance else holder
            )
            application.take_turn(connection)
            self.holder = holder = allocations.enrol(connection, holder)
            copies = (
                allocations.allocate(connection, holder, task.tables)
                if task.tables and not holder.outcome
                else {}
            )
            connection.commit()
        except BaseException:
            connection.close()
            raise
        self._keeps = task.restartable and holder.instance > 0
        if any(number == allocations.SHARED for number, _ in copies.values()):
            self.warnings.append(f"no copy is free, so {task.name} shares the base of its temporary tables")
        self.session = Session(
            connection, task, holder, {name: it for name, (_, it) in copies.items()}, stopwatch
        )

    @property
    def earlier_result(self) -> Result | None:
        """Of an attempt that committed all its work, and died before it could tell the scheduler."""
        if not self.holder.outcome:
            return None
        status, message = json.loads(self.holder.outcome)
        return Result(Status(status), message)

    def end(self, result: Result) -> None:
        """Raises if the work of a run that has succeeded cannot be committed."""
        connection, holder, done = self._connection, self.holder, False
        # What a batch run has set or made in its session must not be there for the next.
        with contextlib.ExitStack() as stack:
            stack.callback(connection.close)
            if holder.instance > 0:
                stack.callback(connection.invalidate)
            try:
                if result.status in SUCCEEDED:
                    allocations.vouch(connection, holder, json.dumps(result[:2]))
                    allocations.vacate(connection, holder.instance)
                    connection.commit()
                    done = True
            finally:
                if holder.instance < 0 or not (done or self._keeps):
                    with contextlib.suppress(SQLAlchemyError):  # then a later run's sweep will
                        connection.rollback()
                        allocations.free(connection, holder)
                        connection.commit()


def has_succeeded(places: StorageConfig, instance: int) -> bool:
    """It only looks, and a process that makes no use of the database must not fail for want of it."""
    with contextlib.suppress(Error, SQLAlchemyError), application.connect(places) as connection:
        return bool(
            connection.execute(select(allocations.runs.c.outcome).filter_by(instance=instance)).scalar()
        )
    return False


def _confirmed(holder: Owner, scheduler: Database) -> Owner:
    """A stalled attempt may come here only after the next has come and gone."""
    with scheduler.reading() as transaction:
        record = Records(transaction).get(holder.instance)
        if (record.status, record.ticket) != (Status.PROCESSING, holder.ticket):
            raise allocations.AllocationError(
                f"request {holder.instance} has been cancelled, or given to a later attempt"
            )
        return holder._replace(scheduler=cleanup.identity(transaction))
