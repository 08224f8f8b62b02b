"""`poolmgr autopilot`."""

from datetime import datetime

import click

from poolmgr.cli import options
from poolmgr.cli.batch.locating import batch_file, opened
from poolmgr.cli.output import echo, echo_json, table


@click.group("autopilot")
def command() -> None:
    """See and switch the rows that are submitted when work has piled up.

    \b
    Example:
      poolmgr autopilot status
    """


@command.command("status")
@options.as_json
@batch_file
def status(file: str, as_json: bool) -> None:
    """Show each row's count, its wait, and the last decision with its reason.

    \b
    Example:
      poolmgr autopilot status
    """
    from poolmgr.batch.api.request import shown
    from poolmgr.batch.views import autopilot_status
    from poolmgr.cli.batch.showing import plain
    from ubb.durations import format_duration

    with opened(file) as batch:
        found = autopilot_status.survey(batch)
    if as_json:
        echo_json(plain(found))
        return
    lines = [
        (
            *(it["autopilot"], it["row"], "on" if it["active"] else "off", it["count"]),
            format_duration(round(it["wait"]), exact=True) if isinstance(it["wait"], float) else None,
            it["latest"],
            shown(it["decided"]) if isinstance(it["decided"], datetime) else None,
            *(it["decision"], it["reason"]),
        )
        for it in found
    ]
    titles = ("AUTOPILOT", "ROW", "SWITCH", "COUNT", "WAIT", "LATEST", "DECIDED", "DECISION", "REASON")
    echo(table(titles, lines) if lines else f"{file} has no autopilots")


def _add_switch(word: str) -> None:
    purpose = f"Switch a row {word}, until the file says the same or it is switched back."

    @command.command(word, help=f"{purpose}\n\n\b\nExample:\n  poolmgr autopilot {word} GL post-US01")
    @click.argument("autopilot")
    @click.argument("row")
    @batch_file
    def switch(file: str, autopilot: str, row: str) -> None:
        from poolmgr.batch.views import autopilot_status

        with opened(file) as batch:
            autopilot_status.switch(batch, autopilot, row, word == "on")
        echo(f"{row} is {word}")


_add_switch("on")
_add_switch("off")
