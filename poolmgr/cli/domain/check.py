"""`poolmgr check` reports the problems in a .ubb file, a template or a batch file."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import click

from poolmgr.batch.definitions.loading import from_ubb
from poolmgr.cli import options
from poolmgr.cli.config_file import template_inputs, template_options
from poolmgr.cli.output import counted, echo_json
from poolmgr.config.load import diagnostic_json
from poolmgr.config.settings import Inputs
from ubb.diagnostics import Diagnostic, Severity
from ubb.source import printable


class CheckResult(NamedTuple):
    diagnostics: Sequence[Diagnostic]
    contents: list[str] | None  # What the file defines, such as "3 servers". It is None after an error.
    json: dict[str, Any]


@options.examples(
    "poolmgr check app.ubb",
    "poolmgr check batch.yaml",
    "poolmgr check psappsrv.ubx --set QUERYSRV=y",
    "poolmgr check --no-programs --json other-host.ubb",
)
@click.command("check")
@click.argument("file", type=options.path)
@template_options
@options.machine
@click.option("--no-programs", is_flag=True, help="Do not look for folders, programs or users on this host.")
@click.option("--json", "as_json", is_flag=True, help="Print the diagnostics and the entries as JSON.")
def command(file: str, cfg: str | None, values: tuple[str, ...], no_programs: bool, as_json: bool) -> None:
    """Report every problem in a .ubb file or a batch file.

    No program is run, but each PYTHON is asked what it has installed. A name that ends in .yaml or .yml is
    a batch file, and one that ends in .ubx is a PeopleSoft template. A domain's file is checked with the
    batch files that its entries name.

    Exits 1 if there is an error. Warnings, such as that a pool cannot grow, leave the exit status 0.
    """
    inputs = template_inputs(file, cfg, values)
    is_batch = file.lower().endswith((".yaml", ".yml"))
    result = _check_batch(file, not no_programs) if is_batch else _check_domain(file, not no_programs, inputs)
    if as_json:
        echo_json(result.json)
    else:
        for diagnostic in result.diagnostics:
            click.echo(diagnostic.render(), err=True)
        click.echo(f"{printable(file)}: {_summary(result)}")
    if result.contents is None:
        raise SystemExit(1)


def _check_domain(file: str, programs: bool, inputs: Inputs) -> CheckResult:
    report = from_ubb.load(file, programs=programs, inputs=inputs)
    if report.settings is None:
        return CheckResult(report.diagnostics, None, report.to_json())
    fewest = sum(entry.min for entry in report.settings.entries)
    most = sum(entry.max for entry in report.settings.entries)
    size = counted(most, "server") if fewest == most else f"{fewest} to {most} servers"
    return CheckResult(report.diagnostics, [size], report.to_json())


def _check_batch(file: str, programs: bool) -> CheckResult:
    # Imported here, since pydantic would slow every check of a domain that has no batch file.
    from poolmgr.batch.definitions.loading.load import load
    from poolmgr.batch.definitions.model.tasks import BUILT_IN

    definitions, diagnostics = load(file, programs=programs)
    tasks = [task for task in definitions.tasks.values() if task.name not in BUILT_IN] if definitions else []
    names = {
        "processes": [task.name for task in tasks if not task.mode],
        "jobs": [task.name for task in tasks if task.mode],
        "agents": list(definitions.agents) if definitions else [],
        "recurrences": list(definitions.recurrences) if definitions else [],
    }
    nouns = zip(("process", "job", "agent", "recurrence"), names.values(), strict=True)
    contents = [counted(len(named), noun) for noun, named in nouns if named] if definitions else None
    as_json = {"ok": definitions is not None, "diagnostics": [*map(diagnostic_json, diagnostics)], **names}
    return CheckResult(diagnostics, contents, as_json)


def _summary(result: CheckResult) -> str:
    counts = Counter(diagnostic.severity for diagnostic in result.diagnostics)
    parts = [counted(counts[kind], kind) for kind in (Severity.ERROR, Severity.WARNING) if counts[kind]]
    if result.contents is None:
        return ", ".join(parts)
    blocked = any(diagnostic.blocks_boot for diagnostic in result.diagnostics)
    return ", ".join(["valid, but boot will refuse it" if blocked else "ok", *result.contents, *parts])
