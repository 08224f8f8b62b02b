"""`poolmgr job submit`, and the run controls that it can take parameters from."""

import json
import time
import warnings
from typing import Any

import click

from poolmgr import batch
from poolmgr.cli import options
from poolmgr.cli.batch.locating import batch_file, opened, scheduler_of
from poolmgr.cli.output import echo, echo_json, one_line, table, warn


def _pairs(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    for pair in given:
        if pair.find("=") < 1:
            raise click.BadParameter(f"{pair!r} is not KEY=VALUE")
    return dict(pair.split("=", 1) for pair in given)


def _time(text: str) -> Any:
    from poolmgr.batch.api.request import moment
    from poolmgr.batch.definitions.calendars.times import parse_time

    return moment(parse_time(text, None, time.time()))


_params = click.option(
    "-p",
    "--param",
    "params",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_pairs,
    help="A parameter; repeat it for more.",
)
_user = click.option("-u", "--user", metavar="NAME", help="Whose it is. Default: your login name.")


@click.command("submit")
@click.argument("name")
@_params
@click.option("--at", type=_time, metavar="TIME", help="Not before: 17:00, +10m or 2030-12-31T17:00.")
@_user
@click.option("-r", "--run-control", metavar="NAME", help="Take parameters from this run control.")
@click.option("-s", "--agent", "--server", "server", metavar="NAME", help="The agent that is to run it.")
@click.option(
    "-k", "--key", metavar="KEY", help="If a request has this key, queue nothing, and print its number."
)
@click.option("--partitions", type=int, metavar="N", help="Run a process as N at once, each with its number.")
@click.option("-w", "--wait", is_flag=True, help="Wait for its end, and exit 1 unless it has succeeded.")
@options.as_json
@batch_file
def submit(file: str, name: str, wait: bool, as_json: bool, **terms: Any) -> None:
    """Queue a process or a job, and print its instance number.

    \b
    Examples:
      poolmgr job submit EDIT --param unit=US01 --wait
      poolmgr job submit CLOSE --at 22:00 --key close-2030-12
    """
    from poolmgr.batch.rules.status import SUCCEEDED
    from poolmgr.cli.batch.showing import plain, summary

    with batch.Scheduler(file) as scheduler:
        instance = scheduler.submit(name, **terms)
        if not as_json:
            echo(str(instance))
        if wait:
            try:
                scheduler.wait(instance, timeout=2)
            except TimeoutError as delay:
                warn(one_line(str(delay)))
        request = scheduler.wait(instance) if wait else scheduler.get(instance)
    if as_json:
        echo_json(plain(request))
    elif wait:
        warn(summary(request))
    if wait and request.status not in SUCCEEDED:
        raise SystemExit(1)


@click.group("control")
def control() -> None:
    """Keep named sets of parameters: run controls.

    \b
    Example:
      poolmgr job control save monthly --param unit=US01
      poolmgr job submit EDIT --run-control monthly
    """


@control.command("save")
@click.argument("name")
@_params
@_user
@click.option("--autopilot", is_flag=True, help="Let an autopilot use it.")
@click.option(
    "--frequency",
    type=click.Choice(["always", "once", "never"]),
    default="always",
    help="How often it may be submitted.",
)
@batch_file
def save(file: str, name: str, params: dict[str, str], **terms: Any) -> None:
    """Create a run control, or replace all its parameters.

    \b
    Example:
      poolmgr job control save monthly --param unit=US01
    """
    with (
        scheduler_of(file) as scheduler,
        warnings.catch_warnings(record=True, action="always", category=UserWarning) as doubts,
    ):
        scheduler.save_run_control(name, params, **terms)
    for doubt in doubts or ():
        warn(f"warning: {doubt.message}")
    echo(f"saved {name}")


@control.command("list")
@_user
@options.as_json
@batch_file
def list_controls(file: str, user: str | None, as_json: bool) -> None:
    """Show a user's run controls.

    \b
    Example:
      poolmgr job control list --user sam
    """
    from poolmgr.batch.api.scheduler import user_named
    from poolmgr.batch.store import run_controls

    with opened(file) as batch, batch.database.reading() as transaction:
        found = run_controls.of_user(transaction, user_named(user))
    if as_json:
        echo_json({name: it._asdict() for name, it in found.items()})
    else:
        rows = [
            (name, it.frequency, "yes" * it.autopilot or "no", json.dumps(it.params, ensure_ascii=False))
            for name, it in found.items()
        ]
        echo(table(("NAME", "FREQUENCY", "AUTOPILOT", "PARAMETERS"), rows) if rows else "no run controls")


@control.command("delete")
@click.argument("name")
@_user
@batch_file
def delete(file: str, name: str, user: str | None) -> None:
    """Delete a run control. Requests that were submitted with it keep its parameters.

    \b
    Example:
      poolmgr job control delete monthly
    """
    with scheduler_of(file) as scheduler:
        scheduler.delete_run_control(name, user=user)
    echo(f"deleted {name}")
