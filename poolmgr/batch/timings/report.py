"""The timings of one request, or of all under a run control."""

import csv
import io
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, func, select

from poolmgr.batch.api.run import Run
from poolmgr.batch.execution.run_state import RunState
from poolmgr.batch.store.records import Records
from poolmgr.batch.store.schema import requests, terms, timings
from poolmgr.errors import Error
from ubb.diagnostics import brief

_FORMULA = tuple("=+-@\t\r")
_ADVICE = "a process records them when a run ends, if it has `timings: true`"


class TimingLine(NamedTuple):
    process: str
    kind: str  # run, step or sql
    step: str
    statement: str
    count: int  # type: ignore[assignment]
    total: float
    mean: float
    max: float
    share: float  # of the time of that process's runs


def detail(records: Records, instance: int) -> list[TimingLine]:
    """Return a request's timings. A job has those of its items."""
    family = [member.instance for member in records.family(records.get(instance))]
    if lines := _lines(records, timings.c.instance.in_(family)):
        return lines
    raise Error(f"request {instance} has no timings; {_ADVICE}")


def summary(records: Records, run_control: str, user: str) -> list[TimingLine]:
    if lines := _lines(records, requests.c.run_control == run_control, terms.c.owner == user):
        return lines
    raise Error(f"there are no timings under the run control {brief(run_control)} of {user}; {_ADVICE}")


def as_csv(lines: Sequence[TimingLine]) -> str:
    """Return CSV. A quote goes before any text that a spreadsheet would take for a formula."""
    text = io.StringIO()
    rows = ([f"'{it}" if type(it) is str and it.startswith(_FORMULA) else it for it in row] for row in lines)
    csv.writer(text, lineterminator="\n").writerows([TimingLine._fields, *rows])
    return text.getvalue()


def write_report(run: Run, state: RunState) -> None:
    """The built-in process BATCHTIMINGS."""
    instance, run_control = run.params.get("instance"), run.params.get("run_control")
    if (instance is None) == (run_control is None) or not str(instance or 0).isdecimal():
        return run.fail("give either the parameter `instance`, which is a request's number, or `run_control`")
    with state.database.reading() as transaction:
        records = Records(transaction)
        try:
            user = str(run.params.get("user", run.user))
            if instance is None:
                lines = summary(records, str(run_control), user)
            else:
                lines = detail(records, int(instance))
        except Error as error:
            return run.fail(str(error))
    (run.folder / "timings.csv").write_text(as_csv(lines), "utf-8")
    return print(f"wrote {run.folder / 'timings.csv'}")


def _lines(records: Records, *conditions: ColumnElement[bool]) -> list[TimingLine]:
    """Return each process's steps, with the longest first, and each followed by its SQL."""
    keys = (terms.c.name, *timings.c["kind", "step", "statement"])
    query = (
        select(*keys, func.sum(timings.c.times), func.sum(timings.c.total), func.max(timings.c.longest))
        .join_from(timings, requests, timings.c.instance == requests.c.instance)
        .join(terms, terms.c.id == requests.c.terms)
        .where(*conditions)
        .group_by(*keys)
    )
    rows: Sequence[Any] = records.transaction.execute(query).all()
    totals = {(name, step): total for name, kind, step, _, _, total, _ in rows if kind != "sql"}
    lines = []
    for name, kind, step, statement, times, total, longest in rows:
        figures = total, total / int(times), longest, total / totals[name, ""]
        lines.append(TimingLine(name, kind, step, statement, int(times), *(round(it, 6) for it in figures)))

    def order(line: TimingLine) -> tuple[str, float, str, bool, float]:
        step_total = totals.get((line.process, line.step), 0)
        return line.process, -step_total, line.step, line.kind == "sql", -line.total

    return sorted(lines, key=order)
