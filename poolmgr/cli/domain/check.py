"""`poolmgr check`."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import click

from poolmgr.batch.definitions.loading import from_ubb
from poolmgr.cli import options
from poolmgr.cli.config_file import template_inputs, template_options
from poolmgr.config.load import diagnostic_json
from poolmgr.config.settings import Inputs
from ubb.diagnostics import Diagnostic, Severity
from ubb.source import printable


class Verdict(NamedTuple):
    diagnostics: Sequence[Diagnostic]
    contents: list[str] | None  # None if there is an error
    json: dict[str, Any]


@click.command("check")
@click.argument("file", type=options.path)
@template_options
@click.option("--no-programs", is_flag=True, help="Do not look for folders, programs or users on this host.")
@click.option("--json", "as_json", is_flag=True, help="Print the diagnostics and the entries as JSON.")
def command(file: str, cfg: str | None, values: tuple[str, ...], no_programs: bool, as_json: bool) -> None:
    """Report every problem in a .ubb file or a batch file, without running anything.

    A name that ends in .yaml or .yml is a batch file, and one that ends in .ubx a PeopleSoft template. A
    domain's file is checked with the batch files that its entries name.

    Exits 1 if there is an error. Warnings, such as that a pool cannot grow, leave the exit status 0.

    \b
    Examples:
      poolmgr check app.ubb
      poolmgr check batch.yaml
      poolmgr check psappsrv.ubx --set QUERYSRV=y
      poolmgr check --no-programs --json other-host.ubb
    """
    inputs = template_inputs(file, cfg, values)
    is_batch = file.lower().endswith((".yaml", ".yml"))
    verdict = _batch(file, not no_programs) if is_batch else _domain(file, not no_programs, inputs)
    if as_json:
        click.echo(json.dumps(verdict.json, indent=2))
    else:
        for diagnostic in verdict.diagnostics:
            click.echo(diagnostic.render(), err=True)
        click.echo(f"{printable(file)}: {_summary(verdict)}")
    if verdict.contents is None:
        raise SystemExit(1)


def _domain(file: str, programs: bool, inputs: Inputs) -> Verdict:
    report = from_ubb.load(file, programs=programs, inputs=inputs)
    if report.settings is None:
        return Verdict(report.diagnostics, None, report.to_json())
    fewest = sum(entry.min for entry in report.settings.entries)
    most = sum(entry.max for entry in report.settings.entries)
    size = _count(most, "server") if fewest == most else f"{fewest} to {most} servers"
    return Verdict(report.diagnostics, [size], report.to_json())


def _batch(file: str, programs: bool) -> Verdict:
    # Imported here, since pydantic would slow every check of a domain that has no batch file.
    from poolmgr.batch.definitions.loading.load import load
    from poolmgr.batch.definitions.model.tasks import BUILT_IN

    found, diagnostics = load(file, programs=programs)
    tasks = [task for task in found.tasks.values() if task.name not in BUILT_IN] if found else []
    names = {
        "processes": [task.name for task in tasks if not task.mode],
        "jobs": [task.name for task in tasks if task.mode],
        "agents": list(found.agents) if found else [],
        "recurrences": list(found.recurrences) if found else [],
    }
    nouns = zip(("process", "job", "agent", "recurrence"), names.values(), strict=True)
    contents = [_count(len(named), noun) for noun, named in nouns if named] if found else None
    as_json = {"ok": found is not None, "diagnostics": [diagnostic_json(d) for d in diagnostics], **names}
    return Verdict(diagnostics, contents, as_json)


def _summary(verdict: Verdict) -> str:
    counts = Counter(diagnostic.severity for diagnostic in verdict.diagnostics)
    parts = [_count(counts[kind], kind) for kind in (Severity.ERROR, Severity.WARNING) if counts[kind]]
    if verdict.contents is None:
        return ", ".join(parts)
    blocked = any(diagnostic.blocks_boot for diagnostic in verdict.diagnostics)
    return ", ".join(["valid, but boot will refuse it" if blocked else "ok", *verdict.contents, *parts])


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 'es' if noun.endswith('s') else 's'}"
