"""A runner's work: claim a request, run it, and write its result. It needs neither agent nor supervisor."""

import contextlib
import os
import signal
import threading
import time
import traceback
from functools import partial
from typing import NoReturn

from poolmgr.batch.api.run import Run
from poolmgr.batch.definitions.model.storage import StorageConfig
from poolmgr.batch.definitions.model.tasks import Task
from poolmgr.batch.execution import output, programs
from poolmgr.batch.execution.identity import ProcessIdentity
from poolmgr.batch.execution.isolation import leftovers
from poolmgr.batch.execution.isolation.guard import RunGuard
from poolmgr.batch.execution.isolation.output_copier import OutputCopier
from poolmgr.batch.execution.run_state import begin_run
from poolmgr.batch.rules.status import Status
from poolmgr.batch.store import attempts
from poolmgr.batch.store.attempts import Result
from poolmgr.batch.store.database import Database
from poolmgr.batch.store.records import RequestRecord, storable
from poolmgr.runtime import linux
from poolmgr.runtime.events import get_logger
from poolmgr.server import exiting
from poolmgr.store.backend import DatabaseRefused, Unavailable
from poolmgr.store.database import retry_while_unavailable

_QUIET = 0.1  # seconds between reports of progress, at the least
_LAST_WRITE = 30  # seconds for which an impaired runner tries to write its result by itself
_THREADS_WAIT, _EXIT_WAIT = 2, 4  # seconds that a damaged runner gives to threads, and to all its exit

_log = get_logger()


class Runner:
    def __init__(self, places: StorageConfig) -> None:
        self._places = places
        self._database = Database(places.database)
        self._worker = ProcessIdentity.this()
        self._signature = self._worker.encode()
        self._sidecar = OutputCopier(self._finish_for_runner)
        self._guard = RunGuard()
        self._heartbeat: float | None = None
        self._current: RequestRecord | None = None
        self._progress: str | None = None
        self._reporting = threading.Lock()
        self._stir = threading.Event()
        threading.Thread(target=self._keep_in_touch, name="poolmgr-heartbeat", daemon=True).start()

    def run(self, instance: int, ticket: int, heartbeat: float, *, posts: bool) -> bool:
        """False if the request is not to be run under this ticket."""
        if not self._sidecar.is_alive:  # the agent gives the request to another runner
            self._exit_for_replacement("the process that copies its output has died")
        self._guard.note_descriptors()
        record = retry_while_unavailable(
            partial(attempts.claim, self._database, instance, ticket, self._signature)
        )
        if record is None:
            return False
        try:
            if record.status is Status.PROCESSING and self._see_through(record, heartbeat, posts):
                if self._guard.damage:
                    self._exit_for_replacement(f"request {instance} has {' and '.join(self._guard.damage)}")
                return True
        except BaseException:
            traceback.print_exc()
        return self._abort()

    def _see_through(self, record: RequestRecord, heartbeat: float, posts: bool) -> bool:
        """False if it has been cancelled or taken away."""
        self._current, self._progress = record, None
        if heartbeat != self._heartbeat:
            self._heartbeat = heartbeat
            self._stir.set()
        terms = retry_while_unavailable(partial(attempts.admission_key, self._database, record))
        run = begin_run(self._places, self._database, record, terms, partial(self._note_progress, record))
        result = self._execute(record, terms.task, run)
        with self._reporting:
            self._current = None
        if self._progress is not None:
            output.write_progress(self._places.output, record.instance, None)
        plain = not (posts or terms.task.notify)
        if self._guard.impaired:
            texts = [text and storable(text) for text in (result.message, self._progress)]
            facts = record.instance, record.ticket, result.status, result.exit_code, *texts
            if not self._guard.lost_descriptors and self._sidecar.delegate(*facts):
                return True
            exiting.set_alarm(_LAST_WRITE, self._abort)
            self._guard.close_other_descriptors()
            self._database.close()
        if stopwatch := run._context.stopwatch:
            with contextlib.suppress(DatabaseRefused):  # the result matters more than the timings
                retry_while_unavailable(partial(stopwatch.save, self._database, record.instance))
        return retry_while_unavailable(
            partial(attempts.finish, self._database, record, result, self._progress, plain=plain)
        )

    def _finish_for_runner(
        self,
        instance: int,
        ticket: int,
        status: str,
        code: int | None,
        message: str | None,
        progress: str | None,
    ) -> None:
        """This runs in the sidecar."""
        record = retry_while_unavailable(
            partial(attempts.claim, self._database, instance, ticket, self._signature)
        )
        if record and record.status is Status.PROCESSING:
            result = Result(Status(status), message, code)
            retry_while_unavailable(
                partial(attempts.finish, self._database, record, result, progress, plain=False)
            )

    def _execute(self, record: RequestRecord, task: Task, run: Run) -> Result:
        places = self._places
        try:
            os.chdir(os.path.dirname(places.file))
            log = output.open_log(places.output, record.instance, first=record.attempt == 1)
            with self._sidecar.capturing(log):
                if record.attempt > 1:
                    output.write_progress(places.output, record.instance, None)
                    print(f"--- attempt {record.attempt} ---", flush=True)
                with self._guard.running(task.run):
                    result = (
                        programs.call(task.run, run) if task.run else programs.execute(task, run, places.file)
                    )
            if self._sidecar.fault:
                loss = f"some of its output could not be written: {self._sidecar.fault}"
                status = Status.SUCCESS_WITH_WARNING if result.status is Status.SUCCESS else result.status
                result = Result(status, "; ".join(filter(None, (result.message, loss))), result.exit_code)
            return run._context.end(result)
        except OSError as error:
            return Result(Status.ERROR, f"it could not be started: {error}")

    def _note_progress(self, record: RequestRecord, text: str) -> None:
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

    def _exit_for_replacement(self, reason: str) -> NoReturn:
        """Clean up within a limit, and abort. An abort is no crash, so it does not count against MAXGEN."""
        try:
            exiting.set_alarm(_EXIT_WAIT, self._abort)
            _log.info("runner_replaced", message=f"this runner is replaced, because {reason}")
            leftovers.still_working([it for it in self._guard.left_threads if not it.daemon], _THREADS_WAIT)
            if not self._guard.lost_descriptors:
                exiting.exit_now(self._abort)
        finally:
            self._abort()

    def _abort(self) -> NoReturn:
        with contextlib.suppress(OSError):
            self._worker.abort()
        signal.raise_signal(linux.SIGABORTED)  # this needs no descriptor, and a run may have left none
        os._exit(1)
