"""`poolmgr recurrence` shows, previews, holds and resumes recurring requests."""

import itertools
import time

import click

from poolmgr.batch.api.request import format_time, to_datetime
from poolmgr.batch.definitions import look_up
from poolmgr.cli import options
from poolmgr.cli.batch.locating import batch_file, definitions_of, opened
from poolmgr.cli.output import echo, echo_json, echo_listing


@options.examples("poolmgr recurrence preview NIGHTLY")
@click.group("recurrence")
def command() -> None:
    """Show and control the requests that are submitted on a schedule."""


@options.examples("poolmgr recurrence list")
@command.command("list")
@options.as_json
@batch_file
def list_recurrences(file: str, as_json: bool) -> None:
    """Show each recurrence's state, its next time and its latest request."""
    with opened(file) as batch, batch.monitor() as monitor:
        found = monitor.recurrences(batch.definitions.recurrences.values())
    rows = [
        (
            *(recurrence.name, recurrence.runs, recurrence.schedule, recurrence.state),
            recurrence.next and f"{recurrence.next:%Y-%m-%d %H:%M:%S %Z}",
            *(recurrence.latest, recurrence.reason or ""),
        )
        for recurrence in found
    ]
    titles = ("RECURRENCE", "RUNS", "SCHEDULE", "STATE", "NEXT", "LATEST", "REMARK")
    echo_listing(as_json, [each._asdict() for each in found], titles, rows, f"{file} has no recurrences")


@options.examples("poolmgr recurrence preview NIGHTLY -n 3 --after 2030-03-30")
@command.command("preview")
@click.argument("name")
@options.count("-n", "--count", bounds=(1, 100_000), default=10, help="Print N times. Default: 10.")
@click.option(
    "--after",
    default="now",
    metavar="TIME",
    help="Start at this time, in the recurrence's zone. Default: now.",
)
@options.as_json
@batch_file
def preview(file: str, name: str, count: int, after: str, as_json: bool) -> None:
    """Print a recurrence's next times, in its own zone. This reads only the file."""
    from poolmgr.batch.definitions.calendars.times import local, parse_time

    schedule = look_up("recurrence", name, definitions_of(file).recurrences).schedule
    try:
        start = parse_time(after, schedule.zone, time.time())
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--after") from None
    times = [local(instant, schedule.zone) for instant in itertools.islice(schedule.instants(start), count)]
    if as_json:
        echo_json(times)
    else:
        echo("\n".join(f"{each:%a %Y-%m-%d %H:%M:%S %Z}" for each in times) or f"{name} has no time left")


@options.examples("poolmgr recurrence skips NIGHTLY")
@command.command("skips")
@click.argument("name")
@options.limit
@options.as_json
@batch_file
def skips(file: str, name: str, limit: int, as_json: bool) -> None:
    """Show the times at which a recurrence did not run, and why."""
    from poolmgr.batch.store import recurrences

    with opened(file) as batch, batch.database.reading() as transaction:
        look_up("recurrence", name, batch.definitions.recurrences)
        found = recurrences.skipped(transaction, name, limit)
    rows = [
        (to_datetime(skip.earliest), to_datetime(skip.latest), skip.instants, skip.reason) for skip in found
    ]
    records = [dict(zip(("first", "last", "count", "reason"), row, strict=True)) for row in rows]
    lines = [(format_time(first), format_time(last), *rest) for first, last, *rest in reversed(rows)]
    echo_listing(as_json, records, ("FIRST", "LAST", "COUNT", "REASON"), lines, f"{name} has skipped nothing")


def _add_state(verb: str, state: str, purpose: str) -> None:
    @options.examples(f"poolmgr recurrence {verb} NIGHTLY")
    @command.command(verb, help=purpose)
    @click.argument("name")
    @batch_file
    def set_state(file: str, name: str) -> None:
        from poolmgr.batch.rules.recurring import RecurrenceState
        from poolmgr.batch.store import recurrences

        with opened(file) as batch, batch.database.locked_transaction() as transaction:
            recurrence = look_up("recurrence", name, batch.definitions.recurrences)
            recurrences.set_state(transaction, recurrence, RecurrenceState(state))
        echo(f"{name} is {state}")


_add_state("hold", "held", "Submit nothing until `resume`. Runs that fall due meanwhile count as missed.")
_add_state("stop", "stopped", "Submit nothing until `resume`. Runs that fall due meanwhile are skipped.")
_add_state("resume", "active", "Submit requests again, after `hold`, `stop` or an error.")
