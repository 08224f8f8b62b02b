"""`poolmgr check`."""

import json
from collections import Counter

import click

from poolmgr.config.load import Report, load
from ubb.diagnostics import Severity
from ubb.source import printable


@click.command("check")
@click.argument("file", type=click.Path(readable=False))
@click.option("--no-programs", is_flag=True, help="Do not look for folders, programs or users on this host.")
@click.option("--json", "as_json", is_flag=True, help="Print the diagnostics and the entries as JSON.")
def command(file: str, no_programs: bool, as_json: bool) -> None:
    """Report every problem in a .ubb file, without running anything.

    Exits 1 if there is an error. Warnings, such as that a pool cannot grow, leave the exit status 0.

    \b
    Examples:
      poolmgr check app.ubb
      poolmgr check --no-programs --json other-host.ubb
    """
    report = load(file, programs=not no_programs)
    if as_json:
        click.echo(json.dumps(report.to_json(), indent=2))
    else:
        for diagnostic in report.diagnostics:
            click.echo(diagnostic.render(), err=True)
        click.echo(f"{printable(file)}: {_summary(report)}")
    if not report.ok:
        raise SystemExit(1)


def _summary(report: Report) -> str:
    counts = Counter(diagnostic.severity for diagnostic in report.diagnostics)
    parts = [_count(counts[kind], kind) for kind in (Severity.ERROR, Severity.WARNING) if counts[kind]]
    if report.settings is None:
        return ", ".join(parts)
    fewest = sum(entry.min for entry in report.settings.entries)
    most = sum(entry.max for entry in report.settings.entries)
    size = _count(most, "server") if fewest == most else f"{fewest} to {most} servers"
    blocked = any(diagnostic.blocks_boot for diagnostic in report.diagnostics)
    return ", ".join(["valid, but boot will refuse it" if blocked else "ok", size, *parts])


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
