"""A run's stay in the application's database, from its first use to its end."""

import contextlib
import json

from sqlalchemy.exc import SQLAlchemyError

from poolmgr.batch.definitions.places import Places
from poolmgr.batch.definitions.tasks import Task
from poolmgr.batch.parallel import application, holdings
from poolmgr.batch.parallel.holdings import Holder
from poolmgr.batch.parallel.session import Session
from poolmgr.batch.rules.status import SUCCEEDED, Status
from poolmgr.batch.store.attempts import Result
from poolmgr.batch.store.database import Database
from poolmgr.batch.timings.stopwatch import Stopwatch


class Tenancy:
    def __init__(
        self, places: Places, scheduler: Database, task: Task, holder: Holder, stopwatch: Stopwatch | None
    ) -> None:
        self._connection = connection = application.connect(places)
        try:
            holdings.prepare(connection)
            holdings.sweep(connection, scheduler)
            connection.commit()
            holdings.prepare(connection)
            self.holder = holder = holdings.enrol(connection, holder)
            copies = (
                holdings.allocate(connection, holder, task.tables)
                if task.tables and not holder.outcome
                else {}
            )
            connection.commit()
        except BaseException:
            connection.close()
            raise
        self._keeps = task.restartable and holder.instance > 0
        self.shares = any(number == holdings.SHARED for number, _ in copies.values())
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
        """Raises if the work of a run that has returned cannot be committed."""
        connection, holder, done = self._connection, self.holder, False
        with contextlib.closing(connection):
            try:
                if result.status is not Status.ERROR:
                    succeeded = result.status in SUCCEEDED
                    holdings.vouch(connection, holder, json.dumps(result[:2]) if succeeded else None)
                    if succeeded:
                        holdings.vacate(connection, holder.instance)
                    connection.commit()
                    done = succeeded
            finally:
                if holder.instance < 0 or not (done or self._keeps):
                    with contextlib.suppress(SQLAlchemyError):  # then a later run's sweep will
                        connection.rollback()
                        holdings.free(connection, holder)
                        connection.commit()
