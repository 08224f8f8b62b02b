"""Running a process: a Python function in this process, or a command as its child."""

import contextlib
import inspect
import json
import os
import pkgutil
import selectors
import subprocess
import traceback
from collections.abc import Mapping
from typing import Any

from poolmgr.batch.api.run import Run
from poolmgr.batch.definitions.model.tasks import Task
from poolmgr.batch.execution import status_reports
from poolmgr.batch.execution.isolation import guard
from poolmgr.batch.execution.run_state import DoneAlready
from poolmgr.batch.parallel.allocations import AllocationError
from poolmgr.batch.rules.status import Status
from poolmgr.batch.store.attempts import Result
from poolmgr.runtime import linux
from poolmgr.runtime.process import describe
from poolmgr.server import exiting

# Stored requests name the built-in programs by these paths, so the names stay wherever the code lives.
_BUILT_IN_PROGRAMS = {
    "poolmgr.batch.autopilot.flight:fly": "poolmgr.batch.autopilot.process:fly",
}


def call(function: str, run: Run) -> Result:
    try:
        run._context.begin(run.attempt)
        with exiting.ending_forks():
            invoke(function, run)
    except DoneAlready as done:
        print("an earlier attempt has committed all its work")
        return done.result
    except AllocationError as error:
        return Result(Status.ERROR, str(error))
    except SystemExit as stop:
        if stop.code not in (None, 0):
            return Result(Status.ERROR, f"it called sys.exit({stop.code!r})")
    except BaseException as error:
        with contextlib.suppress(Exception):  # the run may have put any object in sys.stderr
            _print_traceback(error)
        return Result(Status.ERROR, "".join(traceback.format_exception_only(error)).strip())
    return Result(*run._verdict)


def _print_traceback(error: BaseException) -> None:
    """Leave out the frames of this module, and those of the runner's watch on imports."""
    account = traceback.TracebackException.from_exception(error)
    account.stack[:] = [frame for frame in account.stack if frame.filename not in (__file__, guard.__file__)]
    account.print()


def execute(task: Task, run: Run, batch_file: str) -> Result:
    said: status_reports.Report = {}
    with contextlib.closing(status_reports.Inbox()) as inbox:
        environment = {**os.environ, **_variables(run, batch_file), status_reports.VARIABLE: inbox.address}
        try:
            child = subprocess.Popen(task.command, stdin=subprocess.DEVNULL, env=environment, process_group=0)
        except (OSError, ValueError) as error:
            return Result(Status.ERROR, f"cannot run {task.command[0]}: {getattr(error, 'strerror', error)}")
        with open(linux.watch_child(child.pid), "rb") as ending, selectors.PollSelector() as selector:
            for source in (ending, inbox):
                selector.register(source, selectors.EVENT_READ)
            while child.returncode is None:
                selector.select()
                child.poll()
                for report in inbox.take():
                    said = report if "status" in report else said
                    if "progress" in report:
                        run.progress(report["progress"])
    return _judged(task, child.returncode, said)


def _judged(task: Task, code: int, said: status_reports.Report) -> Result:
    if said and (task.api_aware or not code):
        return Result(Status(said["status"]), said.get("message"), code)
    if code:
        return Result(Status.ERROR, f"it {describe(code)}", code)
    if task.api_aware:
        return Result(Status.ERROR, "it is API-aware, but exited without reporting a status", code)
    return Result(Status.SUCCESS, None, code)


def _variables(run: Run, batch_file: str) -> Mapping[str, str]:
    params = {
        name: value if isinstance(value, str) else json.dumps(value) for name, value in run.params.items()
    }
    return {f"PARAM_{name}": text for name, text in params.items() if name.isidentifier()} | {
        "POOLMGR_BATCH": batch_file,
        "POOLMGR_INSTANCE": str(run.instance),
        "POOLMGR_ATTEMPT": str(run.attempt),
        "POOLMGR_FOLDER": str(run.folder),
        "POOLMGR_PARTITION": str(run.partition),
        "POOLMGR_PARTITIONS": str(run.partitions),
        "POOLMGR_USER": run.user,
        "POOLMGR_RUN_CONTROL": run.run_control or "",
        "POOLMGR_RECOVERS": str(run.recovers or ""),
        "POOLMGR_SCHEDULED": run.scheduled.isoformat() if run.scheduled else "",
        "POOLMGR_PARAMS": json.dumps(run.params, separators=(",", ":")),
    }


def invoke(function: str, argument: object) -> Any:
    result = pkgutil.resolve_name(_BUILT_IN_PROGRAMS.get(function, function))(argument)
    if inspect.iscoroutine(result):
        import asyncio

        return asyncio.run(result)
    if inspect.isgenerator(result) or inspect.isasyncgen(result):
        raise TypeError(f"{function} has a `yield`, so calling it runs nothing")
    return result
