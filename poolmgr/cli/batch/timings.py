"""`poolmgr timings` shows how long the steps and SQL statements of batch runs took."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from poolmgr.cli import options
from poolmgr.cli.batch.locating import batch_file, opened
from poolmgr.cli.output import echo, echo_json, echo_table, safe

if TYPE_CHECKING:
    from poolmgr.batch.timings.report import TimingLine

_TITLES = "PROCESS", "COUNT", " TOTAL s", "  MEAN s", "   MAX s", "SHARE", "STEP"
_as_csv = click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")


@options.examples("poolmgr timings detail 7")
@click.group("timings")
def command() -> None:
    """Show how long the steps and the SQL of batch runs took."""


@options.examples("poolmgr timings detail 7 --csv")
@command.command("detail")
@click.argument("instance", type=int)
@options.as_json
@_as_csv
@batch_file
def detail(file: str, instance: int, as_json: bool, as_csv: bool) -> None:
    """Show the timings of one request."""
    from poolmgr.batch.timings import report

    with opened(file) as batch, batch.monitor() as monitor:
        _print(report.detail(monitor.records, instance), as_json, as_csv)


@options.examples("poolmgr timings summary US01 --user scheduler")
@command.command("summary")
@click.argument("run_control")
@click.option("-u", "--user", metavar="NAME", help="The run control's user. Default: your login name.")
@options.as_json
@_as_csv
@batch_file
def summary(file: str, run_control: str, user: str | None, as_json: bool, as_csv: bool) -> None:
    """Show the timings of all runs under a run control, added up."""
    from poolmgr.batch.api.scheduler import user_or_current
    from poolmgr.batch.timings import report

    with opened(file) as batch, batch.monitor() as monitor:
        _print(report.summary(monitor.records, safe(run_control), user_or_current(user)), as_json, as_csv)


def _print(lines: Sequence["TimingLine"], as_json: bool, as_csv: bool) -> None:
    from poolmgr.batch.timings import report

    if as_json and as_csv:
        raise click.UsageError("choose --json or --csv")
    if as_json:
        echo_json([line._asdict() for line in lines])
    elif as_csv:
        echo(report.as_csv(lines).removesuffix("\n"))
    else:
        echo_table(_TITLES, map(_row, lines))


def _row(line: "TimingLine") -> list[object]:
    times = (f"{seconds:8.3f}" for seconds in (line.total, line.mean, line.max))
    labels = {"run": "the whole run", "step": line.step, "sql": f"  {line.statement[:70] or line.step}"}
    return [line.process, line.count, *times, f"{line.share:5.0%}", labels[line.kind]]
