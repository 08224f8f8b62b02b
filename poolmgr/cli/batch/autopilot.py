"""`poolmgr autopilot` shows each autopilot row's last decision, and switches rows on and off."""

import click

from poolmgr.batch.api.request import format_time
from poolmgr.cli import options
from poolmgr.cli.batch.locating import batch_file, opened
from poolmgr.cli.output import echo, echo_listing
from ubb.durations import format_duration


@options.examples("poolmgr autopilot status")
@click.group("autopilot")
def command() -> None:
    """Show and switch autopilots, which start jobs as work piles up."""


@options.examples("poolmgr autopilot status")
@command.command("status")
@options.as_json
@batch_file
def status(file: str, as_json: bool) -> None:
    """Show how much work waits for each row, for how long, and what was last decided."""
    from poolmgr.batch.views import autopilot_status

    with opened(file) as batch:
        rows = autopilot_status.list_rows(batch)
    lines = [
        (
            *(row["autopilot"], row["row"], "on" if row["active"] else "off", row["count"]),
            format_duration(round(row["wait"]), exact=True) if isinstance(row["wait"], float) else None,
            row["latest"],
            format_time(row["decided"]),
            *(row["decision"], row["reason"]),
        )
        for row in rows
    ]
    titles = ("AUTOPILOT", "ROW", "SWITCH", "COUNT", "WAIT", "LATEST", "DECIDED", "DECISION", "REASON")
    echo_listing(as_json, rows, titles, lines, f"{file} has no autopilots")


def _add_switch(word: str) -> None:
    purpose = f"Switch a row {word}, overriding the file until the file agrees or you switch it back."

    @options.examples(f"poolmgr autopilot {word} GL post-US01")
    @command.command(word, help=purpose)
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
