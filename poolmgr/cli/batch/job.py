"""`poolmgr job`."""

from typing import Any

import click

from poolmgr.batch.rules.status import Status
from poolmgr.cli import options
from poolmgr.cli.batch import output, submit
from poolmgr.cli.batch.locating import batch_file, scheduler_of
from poolmgr.cli.output import echo, echo_json, warn
from poolmgr.errors import Error

_STATUSES = {status.name.lower().replace("_", "-"): status for status in Status}
_ACTIONS = {
    "hold": "Keep waiting requests from starting.",
    "release": "Put held requests back in the queue.",
    "cancel": "Cancel requests. A running one's processes are killed.",
    "restart": "Run failed requests again. A job goes on from where it stopped.",
    "delete": "Delete finished requests, with their output.",
    "resend": "Post again the files of requests that are Not Posted. Nothing runs again.",
}


@click.group("job", commands=[submit.submit, submit.control, output.logs, output.report])
def command() -> None:
    """Submit batch requests, and follow them.

    \b
    Example:
      poolmgr job submit EDIT --param unit=US01 --wait
    """


def _status(text: str) -> Status:
    if (status := _STATUSES.get("-".join(text.lower().replace("_", " ").split()))) is None:
        raise ValueError(f"{text!r} is not one of {', '.join(_STATUSES)}")
    return status


@command.command("list")
@click.argument("name", required=False)
@click.option(
    "--status", type=_status, multiple=True, metavar="STATUS", help="Such as blocked; repeat it for more."
)
@click.option("-u", "--user", metavar="NAME", help="Only this user's.")
@click.option(
    "-s", "--agent", "--server", "server", metavar="NAME", help="Only those that this agent has started."
)
@click.option(
    "-n", "--limit", type=click.IntRange(1), default=50, metavar="N", help="The latest N. Default: 50."
)
@options.as_json
@batch_file
def list_requests(file: str, as_json: bool, **filters: Any) -> None:
    """Show the latest requests, and why each waiting one waits.

    \b
    Example:
      poolmgr job list --status queued --status blocked
    """
    from poolmgr.cli.batch.showing import listing, plain

    with scheduler_of(file) as scheduler:
        found = scheduler.requests(**filters)
    if as_json:
        echo_json(plain(found))
    else:
        echo(listing((0, request) for request in reversed(found)) if found else "no requests")
        if len(found) == filters["limit"]:
            warn(f"these are the latest {len(found)}; -n shows more")


@command.command("show")
@click.argument("instance", type=int)
@options.as_json
@batch_file
def show(file: str, instance: int, as_json: bool) -> None:
    """Show all about a request, and the items of a job.

    \b
    Example:
      poolmgr job show 7
    """
    from poolmgr.batch.api.request import descendants
    from poolmgr.cli.batch.showing import details, listing, plain

    with scheduler_of(file) as scheduler:
        request = scheduler.get(instance)
        if as_json:
            echo_json(plain(request))
            return
        path = scheduler.output(instance) if request.host else None
        echo(details(vars(request) | {"items": None, "output": path}))
        if request.items:
            echo("\n" + listing(descendants(request, scheduler.get)))


def _add_action(action: str, purpose: str) -> None:
    @command.command(action, help=f"{purpose}\n\n\b\nExample:\n  poolmgr job {action} 7 8")
    @click.argument("instances", type=int, nargs=-1, required=True, metavar="INSTANCE...")
    @options.as_json
    @batch_file
    def perform(file: str, instances: tuple[int, ...], as_json: bool) -> None:
        from poolmgr.cli.batch.showing import plain, summary

        done, refusals = [], []
        with scheduler_of(file) as scheduler:
            for instance in instances:
                try:
                    done.append(getattr(scheduler, action)(instance))
                except Error as error:
                    refusals.append(error)
        if as_json:
            echo_json(plain(done))
        elif done:
            echo("\n".join(map(summary, done)))
        if refusals:
            raise Error("\npoolmgr: ".join(map(str, refusals)))


for _action in _ACTIONS.items():
    _add_action(*_action)
