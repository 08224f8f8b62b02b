"""The result of `bench` or `simulate`. Its JSON is a format that users keep: add fields, and change none."""

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from poolmgr.histogram import Histogram
from poolmgr.loadtest.loads.load import Load
from poolmgr.loadtest.results.queue_stats import QueueStats, Usage
from poolmgr.loadtest.results.request_stats import RequestStats, Score

FORMAT, VERSION = "poolmgr-report", 1


@dataclass(frozen=True)
class Spread:
    """Seconds; None where no request gave a value."""

    mean: float | None
    p50: float | None
    p90: float | None
    p95: float | None
    p99: float | None
    p999: float | None
    max: float | None

    @classmethod
    def of(cls, values: Histogram) -> "Spread":
        mean = values.total / values.count if values.count else None
        return cls(mean, *(values.percentile(percent) for percent in (50, 90, 95, 99, 99.9, 100)))


@dataclass(frozen=True)
class Figures:
    requests: float
    errors: float
    error_rate: float | None
    errors_by_code: dict[str, float]
    throughput: float
    work: float  # seconds of service time
    latency: Spread
    wait: Spread
    time: Spread


@dataclass(frozen=True)
class Point:
    """A slice of the run. The rates are for a second, and the gauges are the highest readings."""

    at: float
    offered: float
    replies: float
    errors: float
    latency_p50: float | None
    latency_p99: float | None
    wait_p99: float | None
    depth: int | None
    servers: int | None
    busy: int | None


@dataclass(frozen=True)
class Generator:
    processes: int
    kept_up: bool
    lag: Spread  # from when a request was meant to be sent until it was
    cpu: float  # the share of a core that the busiest process used
    unsent: int


@dataclass(frozen=True)
class Check:
    rule: str
    found: str
    ok: bool


@dataclass(frozen=True)
class Recommendation:
    queue: str
    min: int
    max: int
    p: str | None  # None for a fixed pool
    line: str
    tried: int
    fixed_servers: int  # the smallest fixed pool that meets the wait too
    fixed_server_seconds: float


@dataclass(frozen=True, kw_only=True)
class Report(Figures):
    """With several seeds, counts are those of an average run, and percentiles are over all the requests."""

    command: str
    target: str
    load: str
    seeds: list[int]
    duration: float
    warmup: float
    server_seconds: float | None  # this and the next two are None where the queues cannot be seen
    server_seconds_per_work: float | None
    spawns: float | None
    services: dict[str, Figures]
    queues: dict[str, Usage]
    error_examples: dict[str, str]
    notes: list[str]
    timeline: list[Point]  # of the first seed
    interrupted: bool = False
    generator: Generator | None = None
    advice: list[str] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    recommendations: list[Recommendation] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return self.errors < self.requests and not self.interrupted and all(check.ok for check in self.checks)

    def to_json(self) -> dict[str, Any]:
        fields = dataclasses.asdict(self)
        fields["timeline"] = fields.pop("timeline")
        return {"format": FORMAT, "version": VERSION, "ok": self.ok} | fields


@dataclass(frozen=True)
class RunData:
    seed: int
    tally: RequestStats
    meter: QueueStats | None
    duration: float  # less than the load's, if it was interrupted


def summarise(command: str, target: str, load: Load, runs: Iterable[RunData]) -> Report:
    seeds: list[int] = []
    scores = {name: Score() for name in load.homes}
    usages: dict[str, list[Usage]] = {}
    examples: dict[str, str] = {}
    for run in runs:
        if not seeds:
            duration, timeline, metered = run.duration, _timeline(run), run.meter is not None
        seeds.append(run.seed)
        examples = run.tally.examples | examples
        for name, score in run.tally.services.items():
            scores[name].merge(score)
        for name, usage in run.meter.usage.items() if run.meter else ():
            usages.setdefault(name, []).append(usage)
    total = _figures(scores.values(), len(seeds), duration - load.warmup)
    queues = {name: _average(each) for name, each in usages.items()}
    server_seconds = sum(usage.server_seconds for usage in queues.values())
    untimed = sum(score.untimed for score in scores.values())
    timed = untimed <= 0.01 * sum(score.time.count for score in scores.values())
    note = f"{untimed} requests were lost or timed out while running: their waits and work are not counted"
    return Report(
        **vars(total),
        command=command,
        target=target,
        load=load.name,
        seeds=seeds,
        duration=duration,
        warmup=load.warmup,
        server_seconds=server_seconds if metered else None,
        server_seconds_per_work=server_seconds / total.work if metered and total.work and timed else None,
        spawns=sum(usage.spawns for usage in queues.values()) if metered else None,
        services={
            name: _figures([each], len(seeds), duration - load.warmup) for name, each in scores.items()
        },
        queues=queues,
        error_examples=examples,
        notes=[*load.notes, *[note] * (not timed)],
        timeline=timeline,
    )


def _figures(scores: Iterable[Score], runs: int, seconds: float) -> Figures:
    score = Score()
    for each in scores:
        score.merge(each)
    return Figures(
        requests=_each(score.requests, runs),
        errors=_each(score.errors.total(), runs),
        error_rate=score.errors.total() / score.requests if score.requests else None,
        errors_by_code={code: _each(count, runs) for code, count in score.errors.most_common()},
        throughput=score.replies / runs / seconds if seconds > 0 else 0.0,
        work=score.time.total / runs,
        latency=Spread.of(score.latency),
        wait=Spread.of(score.wait),
        time=Spread.of(score.time),
    )


def _each(count: float, runs: int) -> float:
    return count if runs == 1 else count / runs


def _average(usages: Sequence[Usage]) -> Usage:
    return Usage(
        server_seconds=_each(sum(usage.server_seconds for usage in usages), len(usages)),
        spawns=_each(sum(usage.spawns for usage in usages), len(usages)),
        decays=_each(sum(usage.decays for usage in usages), len(usages)),
        reversals=_each(sum(usage.reversals for usage in usages), len(usages)),
        peak_servers=max(usage.peak_servers for usage in usages),
        peak_depth=max(usage.peak_depth for usage in usages),
    )


def _timeline(run: RunData) -> list[Point]:
    points: list[Point] = []
    for index, score in enumerate(run.tally.slices):
        at = index * run.tally.width
        seconds = min(run.tally.width, run.duration - at)
        if points and seconds < run.tally.width / 2:  # too short to give a rate
            break
        gauge = run.meter.gauges.get(index) if run.meter else None
        points.append(
            Point(
                at=at,
                offered=score.requests / seconds,
                replies=score.replies / seconds,
                errors=score.errors.total() / seconds,
                latency_p50=score.latency.percentile(50),
                latency_p99=score.latency.percentile(99),
                wait_p99=score.wait.percentile(99),
                depth=gauge.depth if gauge else None,
                servers=gauge.servers if gauge else None,
                busy=gauge.busy if gauge else None,
            )
        )
    return points
