"""A runner's work: claim a request, run it, and write its result. It needs neither agent nor supervisor."""

import contextlib
import os
import threading
import time
import traceback
from functools import partial
from typing import NoReturn

from poolmgr.batch import output, programs
from poolmgr.batch.context import begin_run
from poolmgr.batch.definitions.model import Places
from poolmgr.batch.definitions.tasks import Task
from poolmgr.batch.rules.status import Status
from poolmgr.batch.run import Run
from poolmgr.batch.store import attempts
from poolmgr.batch.store.attempts import Result
from poolmgr.batch.store.backend import Unavailable
from poolmgr.batch.store.database import Database, patiently
from poolmgr.batch.store.records import Record, storable
from poolmgr.batch.workers import Worker
from poolmgr.descendants import ending_descendants

_QUIET = 0.1  # seconds between reports of progress, at the least


class Runner:
    def __init__(self, places: Places) -> None:
        self._places = places
        self._database = Database(places.database)
        self._worker = Worker.this()
        self._signature = self._worker.encode()
        self._heartbeat: float | None = None
        self._current: Record | None = None
        self._progress: str | None = None
        self._reporting = threading.Lock()
        self._stir = threading.Event()
        threading.Thread(target=self._keep_in_touch, name="poolmgr-heartbeat", daemon=True).start()

    def run(self, instance: int, ticket: int, heartbeat: float, *, posts: bool) -> bool:
        """False if the request is not to be run under this ticket."""
        record = patiently(partial(attempts.claim, self._database, instance, ticket, self._signature))
        if record is None:
            return False
        try:
            if record.status is Status.PROCESSING and self._see_through(record, heartbeat, posts):
                return True
        except BaseException:
            traceback.print_exc()
        return self._abort()

    def _see_through(self, record: Record, heartbeat: float, posts: bool) -> bool:
        """False if it has been cancelled or taken away."""
        self._current, self._progress = record, None
        if heartbeat != self._heartbeat:
            self._heartbeat = heartbeat
            self._stir.set()
        terms = patiently(partial(attempts.terms_of, self._database, record))
        run = begin_run(self._places, self._database, record, terms, partial(self._note_progress, record))
        result = self._execute(record, terms.task, run)
        if stopwatch := run._context.stopwatch:
            patiently(partial(stopwatch.save, self._database, record.instance))
        with self._reporting:
            self._current = None
        if self._progress is not None:
            output.write_progress(self._places.output, record.instance, None)
        plain = not (posts or terms.task.notify)
        return patiently(
            partial(attempts.finish, self._database, record, result, self._progress, plain=plain)
        )

    def _execute(self, record: Record, task: Task, run: Run) -> Result:
        try:
            os.chdir(os.path.dirname(self._places.file))
            with (
                output.captured(self._places.output, record.instance, afresh=record.attempt == 1),
                ending_descendants(),
            ):
                if record.attempt > 1:
                    output.write_progress(self._places.output, record.instance, None)
                    print(f"--- attempt {record.attempt} ---", flush=True)
                result = (
                    programs.call(task.run, run)
                    if task.run
                    else programs.execute(task, run, self._places.file)
                )
                return run._context.end(result)
        except OSError as error:
            return Result(Status.ERROR, f"it could not be started: {error}")

    def _note_progress(self, record: Record, text: str) -> None:
        if record is self._current:
            self._progress = text
            if not self._stir.is_set():
                self._stir.set()

    def _keep_in_touch(self) -> None:
        """Other hosts cannot see this process, and its own agent may be down.

        With SQLite there are none. Nor may this thread write to it: it would hold the lock of all writers
        for as long as the run held the GIL.
        """
        shared = self._database.backend.shared
        while True:
            self._stir.wait(self._heartbeat if shared else None)
            self._stir.clear()
            with self._reporting, contextlib.suppress(Unavailable):
                record, progress = self._current, self._progress
                if record and not shared and progress is not None:
                    output.write_progress(self._places.output, record.instance, storable(progress))
                elif record and shared and not attempts.report(self._database, record, progress):
                    self._abort()
            time.sleep(_QUIET)

    def _abort(self) -> NoReturn:
        self._worker.abort()
        os._exit(1)
