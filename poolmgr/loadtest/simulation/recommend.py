"""An entry of the file as one line, with other bounds and water marks, and all else as it was written.

The search for the MIN, MAX and `-p` that meet a wait with the fewest server-seconds.

It finds the smallest fixed pool, then for a few termination times the lowest MIN that an eager `-p`
needs. From the cheapest of those it moves one value at a time, while that saves. Every candidate meets
the same requests. The result is the cheapest that was tried, which need not be the cheapest there is.
"""

import bisect
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from poolmgr.config.settings import Entry, Settings, WaterMarks
from poolmgr.config.templates import is_template
from poolmgr.errors import Error
from poolmgr.loadtest.loads.inputs import read_text
from poolmgr.loadtest.loads.load import Load
from poolmgr.loadtest.results.report import Recommendation
from poolmgr.loadtest.results.request_stats import Score
from poolmgr.loadtest.simulation.model import DomainModel
from poolmgr.loadtest.simulation.simulator import Simulation
from ubb import keywords as kw
from ubb.diagnostics import Findings
from ubb.document import Record, read
from ubb.durations import format_duration
from ubb.servers import place
from ubb.source import Source, Span


def marks_text(marks: WaterMarks) -> str:
    return f"{'L' * marks.load}{marks.low},{marks.terminate:g}:{marks.high},{marks.create:g}"


def entry_line(settings: Settings, entry: Entry) -> str:
    findings = Findings(settings.path)
    text = settings.masked_text if is_template(settings.path) else read_text(settings.path)
    document = read(Source(settings.path, text), findings)
    assert document is not None
    record = place(document, findings)[[each.key for each in settings.entries].index(entry.key)].record
    own = {key: found.span for key, found in record.written.items() if found.span.start > record.span.start}
    kept = [span for key, span in own.items() if key not in (kw.MIN, kw.MAX, kw.TARGETWAIT, kw.CLOPT)]
    words = [*map(_text, (record.span, *kept)), f"MIN={entry.min}", f"MAX={entry.max}"]
    if record.has(kw.TARGETWAIT) and kw.TARGETWAIT not in own:
        words.append('TARGETWAIT=""')  # which clears that of DEFAULT:
    return " ".join([*words, f'CLOPT="{_options(record, entry.spawn)}"'])


def _options(record: Record, marks: WaterMarks | None) -> str:
    option = f"-p {marks_text(marks)}" if marks else ""
    if not record.has(kw.CLOPT):
        return f"-A {option}".strip()
    whole, old = record.at(kw.CLOPT), record[kw.CLOPT].marks_span
    text = _text(whole)
    if old is not None:
        flags = _text(old)[1:].partition("p")[0]  # as in -Ap
        text = text[: old.start - whole.start] + f"-{flags}" * bool(flags) + text[old.end - whole.start :]
    text = text.partition("=")[2].strip().removeprefix('"').removesuffix('"')
    before, *arguments = re.split(r"(?<!\S)(?=--(?!\S))", text, maxsplit=1)
    return " ".join(filter(None, (before.strip(), option, *arguments))) or "-A"


def _text(span: Span) -> str:
    return span.source.text[span.start : span.end]


MOST_SERVERS = 200

_FIRST_TERMINATES = (1, 10, 60)
_RUNGS: dict[str, Sequence[float]] = {
    "high": (0, 1, 2, 3, 5, 8, 13, 20, 35, 60, 100, 200, 500, 1000),
    "create": (0, 0.05, 0.1, 0.25, 0.5, 1, 2, 5, 10, 30, 60),
    "terminate": (1, 2, 5, 10, 30, 60, 120, 300),
    "low": (1, 2, 3, 5, 8, 13, 20),
}
_SAVING = 0.998  # a smaller one is noise


@dataclass(frozen=True)
class Goal:
    wait: float
    percent: float = 99.0

    def __str__(self) -> str:
        return f"a p{self.percent:g} wait of {format_duration(self.wait)}"


class _Setting(NamedTuple):
    min: int
    max: int
    marks: WaterMarks | None = None


class _Trial(NamedTuple):
    cost: float  # server-seconds; infinite if it missed the goal
    peak: int


def recommend(
    model: DomainModel,
    load: Load,
    seeds: Sequence[int],
    goal: Goal,
    queue: str,
    most: int = MOST_SERVERS,
    progress: Callable[[int], None] = lambda tried: None,
) -> tuple[DomainModel, Recommendation]:
    """For one of `model.loaded`. With every seed, its services must meet the goal, and have no error."""
    entry, *others = model.loaded[queue]
    if others:
        raise Error(
            f"{len(others) + 1} entries read {queue}, and MIN and MAX belong to one: simulate with one"
        )
    if entry.rqaddr is None:
        raise Error(f"{entry.name} has no RQADDR, so it cannot spawn; give it one in the file")
    if (limit := model.settings.max_servers) is not None:
        most = min(most, limit - sum(other.min for other in model.settings.entries if other is not entry))
    search = _Search(model, entry, load, seeds, goal, progress)
    fixed = search.fixed(max(1, most))
    best = search.cheapest(fixed, most)
    chosen = _applied(entry, best)
    return model.with_entries(chosen), Recommendation(
        queue=queue,
        min=best.min,
        max=best.max,
        p=marks_text(best.marks) if best.marks else None,
        line=entry_line(model.settings, chosen),
        tried=len({setting for setting, _ in search.trials}),
        fixed_servers=fixed.max,
        fixed_server_seconds=search.cost(fixed),
    )


def _applied(entry: Entry, setting: _Setting) -> Entry:
    return replace(entry, min=setting.min, max=setting.max, spawn=setting.marks, target_wait=None)


class _Search:
    def __init__(
        self,
        model: DomainModel,
        entry: Entry,
        load: Load,
        seeds: Sequence[int],
        goal: Goal,
        progress: Callable[[int], None],
    ) -> None:
        self._model = model
        self._entry = entry
        self._load = load
        self._seeds = seeds
        self._goal = goal
        self._progress = progress
        self.trials: dict[tuple[_Setting, int], _Trial] = {}

    def fixed(self, most: int) -> _Setting:
        size = 1
        while not self._meets(_Setting(size, size)):
            if size >= most:
                raise Error(
                    f"even {most} fixed servers do not give {self._entry.rqaddr} {self._goal} "
                    "without errors; look at --max-servers, MAXSERVERS, MAXQUEUE and the timeouts"
                )
            size = min(2 * size, most)
        return self._first([_Setting(count, count) for count in range(size // 2 + 1, size + 1)])

    def cheapest(self, fixed: _Setting, most: int) -> _Setting:
        roomy = min(most, 2 * fixed.max)
        starts = [
            self._first(
                [_Setting(least, roomy, WaterMarks(False, 1, lag, 0, 0)) for least in range(fixed.min + 1)]
            )
            for lag in _FIRST_TERMINATES
        ]
        best = min(starts, key=self.cost)
        while better := next((near for near in _neighbours(best, most) if self._saves(near, best)), None):
            best = better
        if self.cost(best) >= self.cost(fixed):
            return fixed
        tight = best._replace(max=max(self._trial(best, seed).peak for seed in self._seeds))
        return tight if self.cost(tight) <= self.cost(best) else best

    def cost(self, setting: _Setting) -> float:
        if not self._meets(setting):
            return math.inf
        return sum(self._trial(setting, seed).cost for seed in self._seeds) / len(self._seeds)

    def _meets(self, setting: _Setting) -> bool:
        return all(self._trial(setting, seed).cost != math.inf for seed in self._seeds)

    def _saves(self, setting: _Setting, best: _Setting) -> bool:
        """The first seed alone rules most settings out."""
        seed = self._seeds[0]
        promising = self._trial(setting, seed).cost < self._trial(best, seed).cost
        return promising and self.cost(setting) < _SAVING * self.cost(best)

    def _first(self, settings: Sequence[_Setting]) -> _Setting:
        """The first that meets the goal, of settings that grow more generous; else the last."""
        return settings[bisect.bisect_left(settings, True, hi=len(settings) - 1, key=self._meets)]

    def _trial(self, setting: _Setting, seed: int) -> _Trial:
        if (setting, seed) not in self.trials:
            model = self._model.with_entries(_applied(self._entry, setting))
            run = Simulation(model, self._load, seed).run()
            score = Score()
            for service in model.offers[self._entry.key]:
                score.merge(run.tally.services[service])
            met = not score.errors and (score.wait.percentile(self._goal.percent) or 0.0) <= self._goal.wait
            assert run.meter is not None and self._entry.rqaddr is not None
            usage = run.meter.usage[self._entry.rqaddr]
            self.trials[setting, seed] = _Trial(usage.server_seconds if met else math.inf, usage.peak_servers)
            self._progress(len(self.trials))
        return self.trials[setting, seed]


def _neighbours(setting: _Setting, most: int) -> Iterator[_Setting]:
    """Long steps come before short ones, and cheaper directions first."""
    marks = setting.marks
    assert marks is not None
    near = []
    for step in (2, 1, -1):
        for name, rungs in _RUNGS.items():
            rung = rungs.index(getattr(marks, name)) + (-step if name == "terminate" else step)
            if 0 <= rung < len(rungs):
                near.append(setting._replace(marks=replace(marks, **{name: rungs[rung]})))  # type: ignore[arg-type]
        near.append(setting._replace(min=setting.min - step * (1 + setting.min // 20)))
        near.append(setting._replace(max=setting.max - step * (1 + setting.max // 10)))
    for each in near:
        assert each.marks is not None
        if 0 <= each.min < each.max <= most and each.marks.low <= max(1, each.marks.high):
            yield each
