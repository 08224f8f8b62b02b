"""What `bench` and `simulate` do with a report: check it, print it, save it, and set the exit status."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import click

from poolmgr.cli.load import options as loads
from poolmgr.cli.options import as_json, path
from poolmgr.cli.output import echo, echo_json, one_line, safe, table
from poolmgr.errors import Error

if TYPE_CHECKING:
    from poolmgr.loadtest.loads.load import Load
    from poolmgr.loadtest.results.checks import Threshold
    from poolmgr.loadtest.results.report import Report

_TOLERANCE = 0.1

options = loads.together(
    click.option(
        "--require",
        "thresholds",
        type=loads.read_by("results.checks", "parse_threshold"),
        multiple=True,
        metavar="RULE",
        help="Fail unless it holds: 'wait.p99<250ms', 'errors<1%'. May be repeated.",
    ),
    click.option(
        "--baseline",
        type=path,
        metavar="FILE",
        help="Fail if the run is worse than this saved report.",
    ),
    click.option(
        "--tolerance",
        type=loads.read_by("loads.inputs", "share"),
        metavar="PERCENT",
        help="How much worse. Default: 10%.",
    ),
    click.option("--save", type=path, metavar="FILE", help="Also write the report as JSON."),
    click.option("--html", type=path, metavar="FILE", help="Also write it as one HTML file, with plots."),
    click.option("-q", "--quiet", is_flag=True, help="Show no progress."),
    as_json,
)


@dataclass(frozen=True)
class ResultOptions:
    thresholds: tuple[Threshold, ...]
    baseline: str | None
    tolerance: float | None
    save: str | None
    html: str | None
    quiet: bool
    as_json: bool


class Results:
    """Made before the run, so that a long one is not lost to a mistake in these options."""

    def __init__(self, chosen: ResultOptions, load: Load, inputs: Iterable[str | None]) -> None:
        from poolmgr.loadtest.results.checks import read_baseline
        from poolmgr.loadtest.results.page import require_plots
        from poolmgr.runtime.directory import same_file

        self._chosen = chosen
        if chosen.tolerance is not None and chosen.baseline is None:
            raise click.UsageError("--tolerance needs --baseline")
        for threshold in chosen.thresholds:
            if threshold.service and threshold.service not in load.homes:
                raise click.UsageError(safe(f"{threshold.rule}: the load has only {', '.join(load.homes)}"))
        self._baseline = None if chosen.baseline is None else read_baseline(chosen.baseline)
        if chosen.html is not None:
            require_plots()
        taken = [path for path in inputs if path]
        for file in (chosen.save, chosen.html):
            if file is None:
                continue
            if any(same_file(file, other) for other in taken):
                raise click.UsageError(safe(f"the report would overwrite {file}; choose another name"))
            place = file if os.path.exists(file) else os.path.dirname(file) or "."
            if not file or os.path.isdir(file) or not os.access(place, os.W_OK):
                raise Error(f"cannot write {file}; name a file in a folder that you can write")
            taken.append(file)

    def deliver(self, report: Report) -> None:
        from poolmgr.loadtest.results.page import page

        chosen, report = self._chosen, self._checked(report)
        if chosen.as_json:
            echo_json(report.to_json())
        else:
            echo(_text(report))
        if chosen.save:
            _write(chosen.save, json.dumps(report.to_json(), indent=2) + "\n")
        if chosen.html:
            _write(chosen.html, safe(page(report)))
        if not report.ok:
            raise Error(_failure(report))

    def _checked(self, report: Report) -> Report:
        from poolmgr.loadtest.results.checks import against, differences

        document, thresholds, notes = report.to_json(), list(self._chosen.thresholds), list(report.notes)
        if self._baseline is not None:
            tolerance = _TOLERANCE if self._chosen.tolerance is None else self._chosen.tolerance
            thresholds += against(self._baseline, tolerance, document)
            notes += differences(self._baseline, document)
        return replace(report, checks=[threshold.check(document) for threshold in thresholds], notes=notes)


def _text(report: Report) -> str:
    from poolmgr.loadtest.results import tables

    parts = ["\n".join([one_line(tables.headline(report)), *tables.totals(report)])]
    parts += [table(*each) for each in tables.tables(report)]
    return "\n\n".join([*parts, *tables.remarks(report)])


def _failure(report: Report) -> str:
    if report.interrupted:
        return "the run was interrupted"
    if failed := [check for check in report.checks if not check.ok]:
        return "not met: " + "; ".join(f"{check.rule}, found {check.found}" for check in failed)
    return (
        "every request failed" if report.requests else "no request was sent; raise the rate or the duration"
    )


def _write(path: str, text: str) -> None:
    try:
        with open(path, "w", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from None
