"""A run's connection to the application's database. As it opens, it frees what ended runs have left."""

import contextlib
import json
from collections.abc import Iterator
from functools import partial

from sqlalchemy import Connection, select
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from poolmgr.batch.definitions.model.storage import StorageConfig
from poolmgr.batch.definitions.model.tasks import Task
from poolmgr.batch.execution.identity import ProcessIdentity
from poolmgr.batch.parallel import allocations, application
from poolmgr.batch.parallel.allocations import Owner
from poolmgr.batch.parallel.session import Session
from poolmgr.batch.rules.status import FAILED, FINISHED, SUCCEEDED, Status
from poolmgr.batch.store import schema
from poolmgr.batch.store.attempts import Result
from poolmgr.batch.store.database import Database
from poolmgr.batch.store.records import ALL, Records, c
from poolmgr.batch.timings.stopwatch import Stopwatch
from poolmgr.errors import Error
from poolmgr.store.backend import Unavailable
from poolmgr.store.database import Transaction, retry_while_unavailable


class RunConnection:
    def __init__(
        self, storage: StorageConfig, scheduler: Database, task: Task, owner: Owner, watch: Stopwatch | None
    ) -> None:
        self._connection = connection = application.connect(storage)
        try:
            allocations.prepare(connection)
            self.warnings = free_abandoned(connection, scheduler)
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
        return owner._replace(scheduler=scheduler_id(transaction))


def scheduler_id(transaction: Transaction) -> str:
    return str(transaction.execute(select(schema.identity)).scalar_one())


def free_abandoned(connection: Connection, scheduler: Database) -> list[str]:
    """Free the allocations of runs that cannot resume, and commit. Return a warning for each that remains."""
    faults = []
    for owner in list(_abandoned(allocations.owners(connection), scheduler)):
        try:
            if connection.dialect.name == "postgresql":
                connection.exec_driver_sql("SET LOCAL lock_timeout = '100ms'")
            application.lock(connection)
            allocations.free(connection, owner)
            connection.commit()
        except DBAPIError as error:
            connection.rollback()
            if not owner.outcome:  # A run that has succeeded holds nothing.
                cause = str(error.orig).splitlines()[0]
                faults.append(f"cannot yet free what run {owner.instance} holds: {cause}")
    connection.commit()
    return faults


def _abandoned(found: list[Owner], scheduler: Database) -> Iterator[Owner]:
    for owner in found:
        caller = ProcessIdentity.decode(owner.worker) if owner.instance < 0 else None
        if caller and caller.is_local and caller.process.wait(0):
            yield owner
    if any(owner.instance > 0 for owner in found):
        with contextlib.suppress(Unavailable), scheduler.reading() as transaction:
            records, own = Records(transaction), scheduler_id(transaction)
            batch = {it.instance: it for it in found if it.instance > 0 and it.scheduler == own}
            for record in records.where(ALL.where(c.instance.in_(batch))):
                whole = records.root(record).status
                may_resume = record.status in FAILED and records.key_of(record).task.restartable
                may_resume &= whole in FAILED or whole not in FINISHED
                alive = record.status not in FINISHED or may_resume
                if alive and record.submitted == batch[record.instance].submitted:
                    del batch[record.instance]
            yield from batch.values()
