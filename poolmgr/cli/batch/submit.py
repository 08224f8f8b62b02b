"""`poolmgr job submit` queues a request, and `poolmgr job control` keeps named sets of parameters for it."""

import json
import time
import warnings
from typing import Any

import click

from poolmgr import batch
from poolmgr.batch.api.request import to_datetime
from poolmgr.batch.rules.status import SUCCEEDED
from poolmgr.cli import options
from poolmgr.cli.batch.formatting import summary
from poolmgr.cli.batch.locating import batch_file, opened, scheduler_of
from poolmgr.cli.output import echo, echo_json, echo_listing, one_line, warn


def _parse_params(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    for pair in given:
        if pair.find("=") < 1:
            raise click.BadParameter(f"{pair!r} is not KEY=VALUE")
    return dict(pair.split("=", 1) for pair in given)


def _parse_time(text: str) -> Any:
    from poolmgr.batch.definitions.calendars.times import parse_time

    return to_datetime(parse_time(text, None, time.time()))


_params = click.option(
    "-p",
    "--param",
    "params",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_parse_params,
    help="Set a parameter. May be repeated.",
)
_user = click.option("-u", "--user", metavar="NAME", help="Act as this user. Default: your login name.")


@options.examples(
    "poolmgr job submit EDIT --param unit=US01 --wait",
    "poolmgr job submit CLOSE --at 22:00 --key close-2030-12",
)
@click.command("submit")
@click.argument("name")
@_params
@click.option(
    "--at", type=_parse_time, metavar="TIME", help="Start no earlier than 17:00, +10m or 2030-12-31T17:00."
)
@_user
@click.option("-r", "--run-control", metavar="NAME", help="Take parameters from this run control.")
@click.option("-s", "--agent", "--server", "server", metavar="NAME", help="Run the request on this agent.")
@click.option("-k", "--key", metavar="KEY", help="If a request has this key, print its number instead.")
@click.option("--partitions", type=int, metavar="N", help="Run N numbered copies of a process at once.")
@click.option("-w", "--wait", is_flag=True, help="Wait for the request to end, and exit 1 if it fails.")
@options.as_json
@batch_file
def submit(file: str, name: str, wait: bool, as_json: bool, **settings: Any) -> None:
    """Queue a process or a job, and print its instance number."""
    with batch.Scheduler(file) as scheduler:
        instance = scheduler.submit(name, **settings)
        if not as_json:
            echo(str(instance))
        if wait:
            try:
                scheduler.wait(instance, timeout=2)
            except TimeoutError as delay:
                warn(one_line(str(delay)))
        request = scheduler.wait(instance) if wait else scheduler.get(instance)
    if as_json:
        echo_json(request)
    elif wait:
        warn(summary(request))
    if wait and request.status not in SUCCEEDED:
        raise SystemExit(1)


@options.examples(
    "poolmgr job control save monthly --param unit=US01", "poolmgr job submit EDIT --run-control monthly"
)
@click.group("control")
def control() -> None:
    """Manage run controls, which are named sets of parameters."""


@options.examples("poolmgr job control save monthly --param unit=US01")
@control.command("save")
@click.argument("name")
@_params
@_user
@click.option("--autopilot", is_flag=True, help="Let an autopilot use the run control.")
@click.option(
    "--frequency",
    type=click.Choice(["always", "once", "never"]),
    default="always",
    help="How often the run control may be submitted.",
)
@batch_file
def save(file: str, name: str, params: dict[str, str], **settings: Any) -> None:
    """Create a run control, or replace all its parameters."""
    with (
        scheduler_of(file) as scheduler,
        warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught,
    ):
        scheduler.save_run_control(name, params, **settings)
    for warning in caught or ():
        warn(f"warning: {warning.message}")
    echo(f"saved {name}")


@options.examples("poolmgr job control list --user sam")
@control.command("list")
@_user
@options.as_json
@batch_file
def list_controls(file: str, user: str | None, as_json: bool) -> None:
    """Show a user's run controls."""
    from poolmgr.batch.api.scheduler import user_or_current
    from poolmgr.batch.store import run_controls

    with opened(file) as batch, batch.database.reading() as transaction:
        controls = run_controls.of_user(transaction, user_or_current(user))
    records = {name: saved._asdict() for name, saved in controls.items()}
    rows = [
        (name, it.frequency, "yes" if it.autopilot else "no", json.dumps(it.params, ensure_ascii=False))
        for name, it in controls.items()
    ]
    echo_listing(as_json, records, ("NAME", "FREQUENCY", "AUTOPILOT", "PARAMETERS"), rows, "no run controls")


@options.examples("poolmgr job control delete monthly")
@control.command("delete")
@click.argument("name")
@_user
@batch_file
def delete(file: str, name: str, user: str | None) -> None:
    """Delete a run control. Requests that were submitted with it keep its parameters."""
    with scheduler_of(file) as scheduler:
        scheduler.delete_run_control(name, user=user)
    echo(f"deleted {name}")
