"""`poolmgr job logs` prints a run's output, and `poolmgr job report` lets a command report its progress."""

import contextlib
import platform
import shutil
import sys
from pathlib import Path

import click

from poolmgr import batch
from poolmgr.batch.execution import status_reports
from poolmgr.batch.rules.status import FAILED, FINISHED, Status
from poolmgr.cli import options
from poolmgr.cli.batch.formatting import summary
from poolmgr.cli.batch.locating import batch_file, scheduler_of
from poolmgr.cli.output import safe, warn
from poolmgr.errors import Error

_POLL_INTERVAL = 0.1
_FINAL_STATUSES = {
    "success": Status.SUCCESS,
    "warning": Status.SUCCESS_WITH_WARNING,
    "failure": Status.NOT_SUCCESSFUL,
}


@options.examples("poolmgr job logs 7 --follow")
@click.command("logs")
@click.argument("instance", type=int)
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the request has finished.")
@batch_file
def logs(file: str, instance: int, follow: bool) -> None:
    """Print what a request has printed. For a job, that is the output of each item in turn."""
    with scheduler_of(file) as scheduler, contextlib.suppress(KeyboardInterrupt):
        _print_output(scheduler, scheduler.get(instance), follow, root=instance)


def _print_output(scheduler: "batch.Scheduler", request: "batch.Request", follow: bool, root: int) -> None:
    for item in request.items:
        _print_output(scheduler, scheduler.get(item), follow, root)
    if request.items:
        return
    if request.instance != root:
        click.echo(safe(f"==> {request.instance} {request.name} <=="))
    path, offset = scheduler.output(request.instance), 0
    while True:
        # The later items of a job that has stopped stay Pending.
        last = not follow or any(scheduler.get(each).status in FINISHED for each in {request.instance, root})
        request = scheduler.get(request.instance)
        if request.started or request.attempt > 1:  # An earlier file is left from another database.
            offset = _copy(path, offset)
        if last:
            break
        with contextlib.suppress(TimeoutError):
            scheduler.wait(request.instance, _POLL_INTERVAL)
    if request.host not in (None, platform.node()) and not path.exists():
        raise Error(f"request {request.instance} ran on {request.host}, and its output is there")
    if request.status in FAILED or not (request.started or offset):
        warn(summary(request))


def _copy(path: Path, offset: int) -> int:
    """Print a file from an offset, and return the new offset. Control characters are escaped on a terminal
    only.
    """
    try:
        with path.open("rb") as log:
            log.seek(offset)
            if not sys.stdout.isatty():
                shutil.copyfileobj(log, sys.stdout.buffer)
            while line := log.readline(2**20):
                sys.stdout.write(safe(line.decode(errors="replace").replace("\r\n", "\n")))
            sys.stdout.flush()
            return log.tell()
    except FileNotFoundError:
        return offset
    except PermissionError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None


@options.examples(
    'poolmgr job report --progress "3 of 8 files"',
    'poolmgr job report --status warning --message "2 rows were skipped"',
)
@click.command("report")
@click.option("--progress", metavar="TEXT", help="How far the run has got.")
@click.option("--status", type=click.Choice(list(_FINAL_STATUSES)), help="The status to end the run with.")
@click.option("--message", metavar="TEXT", help="The reason for --status.")
def report(progress: str | None, status: str | None, message: str | None) -> None:
    """Report progress or a status from inside a command that the scheduler is running."""
    if message and not status:
        raise click.UsageError("--message goes with --status")
    fields = {"progress": progress, "status": status and _FINAL_STATUSES[status].value, "message": message}
    status_reports.send({key: text for key, text in fields.items() if text is not None})
