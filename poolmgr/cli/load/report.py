"""Checks, prints and saves the report of `bench` or `simulate`, and sets the exit status from it."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import click

from poolmgr.cli import options
from poolmgr.cli.load.options import option_type
from poolmgr.cli.output import echo, echo_json, echo_table, one_line, safe, write_errors
from poolmgr.errors import Error
from poolmgr.loadtest.loads.inputs import percentage

if TYPE_CHECKING:
    from poolmgr.loadtest.loads.load import Load
    from poolmgr.loadtest.results.checks import Threshold
    from poolmgr.loadtest.results.report import Report

_DEFAULT_TOLERANCE = 0.1


def _parse_threshold(text: str) -> Threshold:
    from poolmgr.loadtest.results.checks import parse_threshold

    return parse_threshold(text)


report_options = options.combine(
    click.option(
        "--require",
        "thresholds",
        type=option_type(_parse_threshold),
        multiple=True,
        metavar="RULE",
        help="Fail unless this rule holds, such as 'wait.p99<250ms' or 'errors<1%'. May be repeated.",
    ),
    options.file("--baseline", help="Fail if the run is worse than this saved report."),
    click.option(
        "--tolerance",
        type=option_type(percentage),
        metavar="PERCENT",
        help="How much worse than --baseline the run may be. Default: 10%.",
    ),
    options.file("--save", help="Also write the report as JSON."),
    options.file("--html", help="Also write the report as HTML, with plots."),
    click.option("-q", "--quiet", is_flag=True, help="Show no progress."),
    options.as_json,
)


@dataclass(frozen=True)
class ReportOptions:
    thresholds: tuple[Threshold, ...]
    baseline: str | None
    tolerance: float | None
    save: str | None
    html: str | None
    quiet: bool
    as_json: bool


class Reporter:
    """Delivers a run's report. It checks its options before the run, so that a mistake wastes no long run."""

    def __init__(self, chosen: ReportOptions, load: Load, inputs: Iterable[str | None]) -> None:
        from poolmgr.loadtest.results.checks import read_baseline
        from poolmgr.loadtest.results.page import require_plots
        from poolmgr.runtime.directory import same_file

        self._options = chosen
        if chosen.tolerance is not None and chosen.baseline is None:
            raise click.UsageError("--tolerance needs --baseline")
        for threshold in chosen.thresholds:
            if threshold.service and threshold.service not in load.offered_by:
                raise click.UsageError(
                    safe(f"{threshold.rule}: the load has only {', '.join(load.offered_by)}")
                )
        self._baseline = None if chosen.baseline is None else read_baseline(chosen.baseline)
        if chosen.html is not None:
            require_plots()
        in_use = [path for path in inputs if path]
        for file in (chosen.save, chosen.html):
            if file is None:
                continue
            if any(same_file(file, other) for other in in_use):
                raise click.UsageError(safe(f"the report would overwrite {file}; choose another name"))
            target = file if os.path.exists(file) else os.path.dirname(file) or "."
            if not file or os.path.isdir(file) or not os.access(target, os.W_OK):
                raise Error(f"cannot write {file}; name a file in a folder that you can write")
            in_use.append(file)

    def deliver(self, report: Report) -> None:
        from poolmgr.loadtest.results.page import page

        chosen, report = self._options, self._checked(report)
        if chosen.as_json:
            echo_json(report.to_json())
        else:
            _echo_report(report)
        if chosen.save:
            _write(chosen.save, json.dumps(report.to_json(), indent=2) + "\n")
        if chosen.html:
            _write(chosen.html, safe(page(report)))
        if not report.ok:
            raise Error(_failure(report))

    def _checked(self, report: Report) -> Report:
        from poolmgr.loadtest.results.checks import baseline_thresholds, differences

        document, thresholds, notes = report.to_json(), list(self._options.thresholds), list(report.notes)
        if self._baseline is not None:
            tolerance = _DEFAULT_TOLERANCE if self._options.tolerance is None else self._options.tolerance
            thresholds += baseline_thresholds(self._baseline, tolerance, document)
            notes += differences(self._baseline, document)
        return replace(report, checks=[threshold.check(document) for threshold in thresholds], notes=notes)


def _echo_report(report: Report) -> None:
    from poolmgr.loadtest.results import tables

    echo("\n".join([one_line(tables.headline(report)), *tables.totals(report)]))
    for table in tables.tables(report):
        echo("")
        echo_table(*table)
    for remark in tables.remarks(report):
        echo(f"\n{remark}")


def _failure(report: Report) -> str:
    if report.interrupted:
        return "the run was interrupted"
    if failed := [check for check in report.checks if not check.ok]:
        return "not met: " + "; ".join(f"{check.rule}, found {check.found}" for check in failed)
    if report.requests:
        return "every request failed"
    return "no request was sent; raise the rate or the duration"


def _write(path: str, text: str) -> None:
    with write_errors(path), open(path, "w", encoding="utf-8") as file:
        file.write(text)
