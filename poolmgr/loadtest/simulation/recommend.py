"""Searches for the MIN, MAX and `-p` that meet a wait with the fewest server-seconds.

The search first finds the smallest fixed pool. Then, for a few termination times, it finds the lowest MIN
that an eager `-p` needs. From the cheapest of those it changes one value at a time, as long as that saves
server-seconds. Every candidate gets the same requests. The result is the cheapest that was tried, which may
not be the cheapest there is.
"""

import bisect
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from poolmgr.config.settings import Entry, Settings, WaterMarks
from poolmgr.config.templates import is_template
from poolmgr.errors import Error
from poolmgr.loadtest.loads.inputs import read_text
from poolmgr.loadtest.loads.load import Load
from poolmgr.loadtest.results.report import Recommendation
from poolmgr.loadtest.results.request_stats import RequestCounts
from poolmgr.loadtest.simulation.model import DomainModel
from poolmgr.loadtest.simulation.simulator import Simulation
from ubb import keywords as kw
from ubb.clopt import with_marks
from ubb.diagnostics import Findings
from ubb.document import read
from ubb.durations import format_duration
from ubb.servers import number_entries
from ubb.source import SourceText, Span

DEFAULT_MAX_SERVERS = 200

_FIRST_TERMINATES = (1, 10, 60)
_STEPS: dict[str, Sequence[float]] = {
    "high": (0, 1, 2, 3, 5, 8, 13, 20, 35, 60, 100, 200, 500, 1000),
    "create": (0, 0.05, 0.1, 0.25, 0.5, 1, 2, 5, 10, 30, 60),
    "terminate": (1, 2, 5, 10, 30, 60, 120, 300),
    "low": (1, 2, 3, 5, 8, 13, 20),
}
_MAX_COST_RATIO = 0.998  # A saving of less than 0.2% is noise.


@dataclass(frozen=True)
class Goal:
    wait: float
    percent: float = 99.0

    def __str__(self) -> str:
        return f"a p{self.percent:g} wait of {format_duration(self.wait)}"


class _Candidate(NamedTuple):
    min: int
    max: int
    marks: WaterMarks | None = None


class _Trial(NamedTuple):
    cost: float  # The server-seconds, or infinity if the goal was missed.
    peak: int


def recommend(
    model: DomainModel,
    load: Load,
    seeds: Sequence[int],
    goal: Goal,
    queue: str,
    max_servers: int = DEFAULT_MAX_SERVERS,
    progress: Callable[[str], None] = lambda text: None,
) -> tuple[DomainModel, Recommendation]:
    """Tune one queue of `model.loaded`. Its services must meet the goal without errors, with every seed."""
    entry, *others = model.loaded[queue]
    if others:
        raise Error(f"{len(others) + 1} entries read {queue}, but --recommend can tune only a single entry")
    if entry.rqaddr is None:
        raise Error(f"{entry.name} has no RQADDR, so it cannot spawn; give it one in the file")
    if (limit := model.settings.max_servers) is not None:
        reserved = sum(other.min for other in model.settings.entries if other is not entry)
        max_servers = min(max_servers, limit - reserved)
    search = _Search(model, entry, load, seeds, goal, progress)
    fixed = search.fixed(max(1, max_servers))
    best = search.cheapest(fixed, max_servers)
    chosen = _applied(entry, best)
    return model.with_entries(chosen), Recommendation(
        queue=queue,
        min=best.min,
        max=best.max,
        p=str(best.marks) if best.marks else None,
        line=entry_line(model.settings, chosen),
        tried=len({candidate for candidate, _ in search.trials}),
        fixed_servers=fixed.max,
        fixed_server_seconds=search.cost(fixed),
    )


def _applied(entry: Entry, candidate: _Candidate) -> Entry:
    return replace(entry, min=candidate.min, max=candidate.max, spawn=candidate.marks, target_wait=None)


@dataclass
class _Search:
    model: DomainModel
    entry: Entry
    load: Load
    seeds: Sequence[int]
    goal: Goal
    progress: Callable[[str], None]
    trials: dict[tuple[_Candidate, int], _Trial] = field(default_factory=dict)

    def fixed(self, max_servers: int) -> _Candidate:
        """Return the smallest fixed pool that meets the goal."""
        size = 1
        while not self._meets(_Candidate(size, size)):
            if size >= max_servers:
                batched = self.model.offers[self.entry.key] & self.model.batches.keys()
                raise Error(
                    f"even {max_servers} fixed servers do not give {self.entry.rqaddr} {self.goal} "
                    "without errors; look at --max-servers, MAXSERVERS, MAXQUEUE and the timeouts"
                    + ", and at how long a batch waits to fill"
                    * bool(batched)
                )
            size = min(2 * size, max_servers)
        return self._first([_Candidate(count, count) for count in range(size // 2 + 1, size + 1)])

    def cheapest(self, fixed: _Candidate, max_servers: int) -> _Candidate:
        """Return the cheapest growing pool that the search finds, or `fixed` if that costs no more."""
        generous_max = min(max_servers, 2 * fixed.max)
        eager = (WaterMarks(False, 1, terminate, 0, 0) for terminate in _FIRST_TERMINATES)
        mins = range(fixed.min + 1)
        starts = [self._first([_Candidate(least, generous_max, marks) for least in mins]) for marks in eager]
        best = min(starts, key=self.cost)
        while better := next(
            (near for near in _neighbours(best, max_servers) if self._saves(near, best)), None
        ):
            best = better
        if self.cost(best) >= self.cost(fixed):
            return fixed
        tight = best._replace(max=max(self._trial(best, seed).peak for seed in self.seeds))
        return tight if self.cost(tight) <= self.cost(best) else best

    def cost(self, candidate: _Candidate) -> float:
        if not self._meets(candidate):
            return math.inf
        return sum(self._trial(candidate, seed).cost for seed in self.seeds) / len(self.seeds)

    def _meets(self, candidate: _Candidate) -> bool:
        return all(self._trial(candidate, seed).cost != math.inf for seed in self.seeds)

    def _saves(self, candidate: _Candidate, best: _Candidate) -> bool:
        """Say whether a candidate is cheaper than the best. The first seed alone rules most out."""
        seed = self.seeds[0]
        promising = self._trial(candidate, seed).cost < self._trial(best, seed).cost
        return promising and self.cost(candidate) < _MAX_COST_RATIO * self.cost(best)

    def _first(self, candidates: Sequence[_Candidate]) -> _Candidate:
        """Of ever more generous candidates, return the first that meets the goal, or else the last."""
        return candidates[bisect.bisect_left(candidates, True, hi=len(candidates) - 1, key=self._meets)]

    def _trial(self, candidate: _Candidate, seed: int) -> _Trial:
        if (candidate, seed) not in self.trials:
            model = self.model.with_entries(_applied(self.entry, candidate))
            run = Simulation(model, self.load, seed).run()
            counts = RequestCounts()
            for service in model.offers[self.entry.key]:
                counts.merge(run.requests.services[service])
            met = not counts.errors and (counts.wait.percentile(self.goal.percent) or 0.0) <= self.goal.wait
            assert run.queues is not None and self.entry.rqaddr is not None
            usage = run.queues.usage[self.entry.rqaddr]
            cost = usage.server_seconds if met else math.inf
            self.trials[candidate, seed] = _Trial(cost, usage.peak_servers)
            self.progress(f"searching: {len(self.trials)} runs so far")
        return self.trials[candidate, seed]


def _neighbours(candidate: _Candidate, max_servers: int) -> Iterator[_Candidate]:
    """Yield the candidates that differ in one value. Long steps and cheaper directions come first."""
    marks = candidate.marks
    assert marks is not None
    near = []
    for step in (2, 1, -1):
        for name, values in _STEPS.items():
            index = values.index(getattr(marks, name)) + (-step if name == "terminate" else step)
            if 0 <= index < len(values):
                near.append(candidate._replace(marks=replace(marks, **{name: values[index]})))  # type: ignore[arg-type]
        near.append(candidate._replace(min=candidate.min - step * (1 + candidate.min // 20)))
        near.append(candidate._replace(max=candidate.max - step * (1 + candidate.max // 10)))
    for each in near:
        assert each.marks is not None
        if 0 <= each.min < each.max <= max_servers and each.marks.low <= max(1, each.marks.high):
            yield each


def entry_line(settings: Settings, entry: Entry) -> str:
    """Return an entry as one line of a .ubb file, as it was written but with new MIN, MAX and `-p`."""
    findings = Findings(settings.path)
    text = settings.masked_text if is_template(settings.path) else read_text(settings.path)
    document = read(SourceText(settings.path, text), findings)
    assert document is not None
    index = [each.key for each in settings.entries].index(entry.key)
    record = number_entries(document, findings)[index].record
    own = {key: found.span for key, found in record.written.items() if found.span.start > record.span.start}
    kept = [span for key, span in own.items() if key not in (kw.MIN, kw.MAX, kw.TARGETWAIT, kw.CLOPT)]
    words = [*map(_text, (record.span, *kept)), f"MIN={entry.min}", f"MAX={entry.max}"]
    if record.has(kw.TARGETWAIT) and kw.TARGETWAIT not in own:
        words.append('TARGETWAIT=""')  # This clears the value from DEFAULT:.
    written = _text(record.at(kw.CLOPT)).partition("=")[2].strip() if record.has(kw.CLOPT) else "-A"
    options = with_marks(
        written.removeprefix('"').removesuffix('"'), str(entry.spawn) if entry.spawn else None
    )
    return " ".join([*words, f'CLOPT="{options}"'])


def _text(span: Span) -> str:
    return span.source.text[span.start : span.end]
