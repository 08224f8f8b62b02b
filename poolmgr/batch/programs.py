"""Running a process: a Python function in this process, or a command as its child."""

import contextlib
import inspect
import json
import os
import pkgutil
import signal
import subprocess
import sys
import traceback
from collections.abc import Mapping

from poolmgr.batch.definitions.tasks import Task
from poolmgr.batch.rules.status import Status
from poolmgr.batch.run import Run
from poolmgr.batch.store.attempts import Result
from poolmgr.signals import describe


def call(function: str, run: Run) -> Result:
    try:
        result = pkgutil.resolve_name(function)(run)
        if inspect.iscoroutine(result):
            import asyncio

            asyncio.run(result)
    except SystemExit as stop:
        if stop.code not in (None, 0):
            return Result(Status.ERROR, f"it called sys.exit({stop.code!r})")
    except BaseException as error:
        frames = error.__traceback__ and error.__traceback__.tb_next
        with contextlib.suppress(OSError, ValueError):
            traceback.print_exception(type(error), error, frames, file=sys.stderr)
        return Result(Status.ERROR, "".join(traceback.format_exception_only(error)).strip())
    return Result(*run._verdict)


def execute(command: tuple[str, ...], run: Run, batch_file: str, ticket: int) -> Result:
    try:
        environment = os.environ | _variables(run, batch_file, ticket)
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, env=environment, process_group=0)
    except (OSError, ValueError) as error:
        return Result(Status.ERROR, f"cannot run {command[0]}: {getattr(error, 'strerror', error)}")
    os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)  # unreaped, it keeps its group's id from reuse
    with contextlib.suppress(OSError):
        os.killpg(child.pid, signal.SIGKILL)
    code = child.wait()
    return Result(Status.ERROR, f"it {describe(code)}", code) if code else Result(Status.SUCCESS, None, 0)


def judge(task: Task, exit: Result, verdict: str | None, message: str | None) -> Result:
    """A command's result, from its exit and from what it has said with `poolmgr job report`."""
    if verdict and (task.api_aware or exit.status is Status.SUCCESS):
        return Result(Status(verdict), message, exit.exit_code)
    if task.api_aware and exit.status is Status.SUCCESS:
        return Result(Status.ERROR, "it is API-aware, but exited without reporting a status", 0)
    return exit


def _variables(run: Run, batch_file: str, ticket: int) -> Mapping[str, str]:
    params = {
        name: value if isinstance(value, str) else json.dumps(value) for name, value in run.params.items()
    }
    return {f"PARAM_{name}": text for name, text in params.items() if name.isidentifier()} | {
        "POOLMGR_BATCH": batch_file,
        "POOLMGR_INSTANCE": str(run.instance),
        "POOLMGR_TICKET": str(ticket),
        "POOLMGR_ATTEMPT": str(run.attempt),
        "POOLMGR_USER": run.user,
        "POOLMGR_RUN_CONTROL": run.run_control or "",
        "POOLMGR_RECOVERS": str(run.recovers or ""),
        "POOLMGR_SCHEDULED": run.scheduled.isoformat() if run.scheduled else "",
        "POOLMGR_PARAMS": json.dumps(run.params, separators=(",", ":")),
    }
