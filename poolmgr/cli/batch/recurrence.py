"""`poolmgr recurrence`."""

import itertools
import time

import click

from poolmgr.cli import options
from poolmgr.cli.batch.locating import batch_file, definitions_of, opened
from poolmgr.cli.output import echo, echo_json, table

_STATES = {
    "hold": ("held", "Submit nothing until `resume`. Its times meanwhile count as missed."),
    "stop": ("stopped", "Submit nothing until `resume`. Its times meanwhile are skipped."),
    "resume": ("active", "Go on after `hold`, `stop`, or an error that stopped it."),
}


@click.group("recurrence")
def command() -> None:
    """See and control what the batch scheduler runs by the clock.

    \b
    Example:
      poolmgr recurrence preview NIGHTLY
    """


@command.command("list")
@options.as_json
@batch_file
def list_recurrences(file: str, as_json: bool) -> None:
    """Show each recurrence's state, its next time and its latest request.

    \b
    Example:
      poolmgr recurrence list
    """
    from poolmgr.cli.batch.showing import plain

    with opened(file) as batch, batch.monitor() as monitor:
        found = monitor.recurrences(batch.definitions.recurrences.values())
    if as_json:
        echo_json(plain([each._asdict() for each in found]))
        return
    rows = [
        (
            it.name,
            it.runs,
            it.schedule,
            it.state,
            it.next and f"{it.next:%Y-%m-%d %H:%M:%S %Z}",
            it.latest,
            it.reason or "",
        )
        for it in found
    ]
    titles = ("RECURRENCE", "RUNS", "SCHEDULE", "STATE", "NEXT", "LATEST", "REMARK")
    echo(table(titles, rows) if rows else f"{file} has no recurrences")


@command.command("preview")
@click.argument("name")
@click.option("-n", "--count", type=click.IntRange(1, 100_000), default=10, metavar="N", help="Default: 10.")
@click.option("--after", default="now", metavar="TIME", help="Such as 2030-03-01, in its zone. Default: now.")
@options.as_json
@batch_file
def preview(file: str, name: str, count: int, after: str, as_json: bool) -> None:
    """Print a recurrence's next times, in its own zone. This reads only the file.

    \b
    Example:
      poolmgr recurrence preview NIGHTLY -n 3 --after 2030-03-30
    """
    from poolmgr.batch.definitions.calendars.times import local, parse_time
    from poolmgr.batch.store.agent_commands import named

    schedule = named("recurrence", name, definitions_of(file).recurrences).schedule
    try:
        start = parse_time(after, schedule.zone, time.time())
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--after") from None
    times = [local(instant, schedule.zone) for instant in itertools.islice(schedule.instants(start), count)]
    if as_json:
        echo_json([each.isoformat() for each in times])
    else:
        echo("\n".join(f"{each:%a %Y-%m-%d %H:%M:%S %Z}" for each in times) or f"{name} has no time left")


@command.command("skips")
@click.argument("name")
@options.limit
@options.as_json
@batch_file
def skips(file: str, name: str, limit: int, as_json: bool) -> None:
    """Show the times at which a recurrence did not run, and why.

    \b
    Example:
      poolmgr recurrence skips NIGHTLY
    """
    from poolmgr.batch.api.request import moment, shown
    from poolmgr.batch.store import recurrences
    from poolmgr.batch.store.agent_commands import named
    from poolmgr.cli.batch.showing import plain

    with opened(file) as batch, batch.database.reading() as transaction:
        named("recurrence", name, batch.definitions.recurrences)
        found = recurrences.skipped(transaction, name, limit)
    if as_json:
        fields = (
            {
                "first": moment(it.earliest),
                "last": moment(it.latest),
                "count": it.instants,
                "reason": it.reason,
            }
            for it in found
        )
        echo_json(plain(list(fields)))
    else:
        rows = [
            (shown(moment(it.earliest)), shown(moment(it.latest)), it.instants, it.reason) for it in found
        ]
        echo(
            table(("FIRST", "LAST", "COUNT", "REASON"), rows[::-1]) if rows else f"{name} has skipped nothing"
        )


def _add_state(verb: str, state: str, purpose: str) -> None:
    @command.command(verb, help=f"{purpose}\n\n\b\nExample:\n  poolmgr recurrence {verb} NIGHTLY")
    @click.argument("name")
    @batch_file
    def enter(file: str, name: str) -> None:
        from poolmgr.batch.rules.recurring import RecurrenceState
        from poolmgr.batch.store.agent_commands import named, set_series

        with opened(file) as batch, batch.database.locked_transaction() as transaction:
            set_series(
                transaction, named("recurrence", name, batch.definitions.recurrences), RecurrenceState(state)
            )
        echo(f"{name} is {state}")


for _verb, _state in _STATES.items():
    _add_state(_verb, *_state)
