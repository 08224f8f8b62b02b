"""`poolmgr job` lists, shows and changes batch requests. See also `submit.py` and `job_output.py`."""

from typing import Any

import click

from poolmgr.batch.api.request import descendants
from poolmgr.batch.rules.status import Status
from poolmgr.cli import options
from poolmgr.cli.batch import job_output, submit
from poolmgr.cli.batch.formatting import echo_details, echo_requests, summary
from poolmgr.cli.batch.locating import batch_file, scheduler_of
from poolmgr.cli.output import echo, echo_json, warn
from poolmgr.errors import Error

_STATUSES = {status.name.lower().replace("_", "-"): status for status in Status}
_ACTIONS = {
    "hold": "Keep waiting requests from starting.",
    "release": "Put held requests back in the queue.",
    "cancel": "Cancel requests. If a request is running, its processes are killed.",
    "restart": "Run failed requests again. A job goes on from where it stopped.",
    "delete": "Delete finished requests, with their output.",
    "resend": "Try again to post the reports of requests that are Not Posted, without rerunning them.",
}


@options.examples("poolmgr job submit EDIT --param unit=US01 --wait")
@click.group("job", commands=[submit.submit, submit.control, job_output.logs, job_output.report])
def command() -> None:
    """Submit batch requests, and follow them."""


def _parse_status(text: str) -> Status:
    if (status := _STATUSES.get("-".join(text.lower().replace("_", " ").split()))) is None:
        raise ValueError(f"{text!r} is not one of {', '.join(_STATUSES)}")
    return status


@options.examples("poolmgr job list --status queued --status blocked")
@command.command("list")
@click.argument("name", required=False)
@click.option(
    "--status", type=_parse_status, multiple=True, metavar="STATUS", help="Only this status. May be repeated."
)
@click.option("-u", "--user", metavar="NAME", help="Only this user's requests.")
@click.option(
    "-s", "--agent", "--server", "server", metavar="NAME", help="Only requests that this agent started."
)
@options.limit
@options.as_json
@batch_file
def list_requests(file: str, as_json: bool, **filters: Any) -> None:
    """Show the latest requests, with the reason for each that is waiting."""
    with scheduler_of(file) as scheduler:
        requests = scheduler.requests(**filters)
    if as_json:
        echo_json(requests)
    else:
        echo_requests((0, request) for request in reversed(requests))
        if len(requests) == filters["limit"]:
            warn(f"these are the latest {len(requests)}; -n shows more")


@options.examples("poolmgr job show 7")
@command.command("show")
@click.argument("instance", type=int)
@options.as_json
@batch_file
def show(file: str, instance: int, as_json: bool) -> None:
    """Show every field of a request, and the items of a job."""
    with scheduler_of(file) as scheduler:
        request = scheduler.get(instance)
        if as_json:
            echo_json(request)
            return
        path = scheduler.output(instance) if request.host else None
        echo_details(vars(request) | {"items": None, "output": path})
        if request.items:
            echo("")
            echo_requests(descendants(request, scheduler.get))


def _add_action(action: str, purpose: str) -> None:
    @options.examples(f"poolmgr job {action} 7 8")
    @command.command(action, help=purpose)
    @click.argument("instances", type=int, nargs=-1, required=True, metavar="INSTANCE...")
    @options.as_json
    @batch_file
    def perform(file: str, instances: tuple[int, ...], as_json: bool) -> None:
        done, errors = [], []
        with scheduler_of(file) as scheduler:
            for instance in instances:
                try:
                    done.append(getattr(scheduler, action)(instance))
                except Error as error:
                    errors.append(error)
        if as_json:
            echo_json(done)
        elif done:
            echo("\n".join(map(summary, done)))
        if errors:
            raise Error("\npoolmgr: ".join(map(str, errors)))


for _action in _ACTIONS.items():
    _add_action(*_action)
