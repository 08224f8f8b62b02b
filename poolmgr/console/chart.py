"""Computes the chart of a queue's history. Both axes run from 0 to 100, and y runs downwards."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from poolmgr.console.sampler import Decision, QueueSample
from ubb.durations import format_duration

_COLUMNS = 300
_MAX_GAP = 3.0  # seconds without a sample that break the line
_TICKS = 5
_LABEL_HEIGHT = 14


class Guide(NamedTuple):
    y: float
    label: str


class Panel(NamedTuple):
    name: str
    title: str
    top: str
    line: str
    area: str
    guides: list[Guide]


class Chart(NamedTuple):
    panels: list[Panel]
    marks: list[tuple[float, Decision]]
    ticks: list[tuple[float, str]]


def draw(
    queue: dict[str, Any],
    samples: Sequence[QueueSample],
    decisions: Sequence[Decision],
    now: float,
    span: int,
) -> Chart:
    def x(when: float) -> float:
        return round(100 - 100 * (now - when) / span, 2)

    runs = [
        [sample._replace(time=x(sample.time)) for sample in _downsample(run, span / _COLUMNS)]
        for run in _split_at_gaps([sample for sample in samples if now - span <= sample.time <= now])
    ]
    spawn, target = queue["spawn"], queue["target_wait"]
    marks = {"high": spawn["high"], "low": spawn["low"]} if spawn else {}
    panels = [
        _panel("depth", "Load" if spawn and spawn["load"] else "Depth", runs, marks, 2, "{:.0f}".format),
        _panel("servers", "Servers", runs, {"MAX": queue["max"], "MIN": queue["min"]}, 2, "{:.0f}".format),
        _panel("wait", "Wait", runs, {"target": target} if target else {}, 0.01, format_duration),
    ]
    ages = (span * step // _TICKS for step in range(_TICKS, -1, -1))
    return Chart(
        panels,
        [(x(decision.time), decision) for decision in decisions if now - span <= decision.time <= now],
        [(x(now - age), f"-{format_duration(age, exact=True)}" if age else "now") for age in ages],
    )


def _split_at_gaps(samples: Sequence[QueueSample]) -> list[list[QueueSample]]:
    runs: list[list[QueueSample]] = []
    for sample in samples:
        if not runs or sample.time - runs[-1][-1].time > _MAX_GAP:
            runs.append([])
        runs[-1].append(sample)
    return runs


def _downsample(samples: Sequence[QueueSample], seconds: float) -> list[QueueSample]:
    """Keep the highest of each value in each interval, so that no peak is lost."""
    groups = itertools.groupby(samples, lambda sample: sample.time // seconds)
    return [QueueSample(*map(max, zip(*group, strict=True))) for _, group in groups]


def _panel(
    name: str,
    title: str,
    runs: list[list[QueueSample]],
    levels: Mapping[str, float],
    min_top: float,
    format_value: Callable[[float], str],
) -> Panel:
    series = [[(sample.time, getattr(sample, name)) for sample in run] for run in runs]
    top = _rounded_up(max([min_top, *levels.values(), *(value for run in series for _, value in run)]))

    def y(value: float) -> float:
        return round(100 - 100 * value / top, 1)

    line = area = ""
    for (start, first), *rest in series:
        steps = f"M{start} {y(first)}" + "".join(f"H{at}V{y(value)}" for at, value in rest) + "h0.2"
        line, area = line + steps, f"{area}{steps}V100H{start}Z"
    guides: list[Guide] = []
    for label, level in levels.items():
        guide = Guide(y(level), f"{label} {format_value(level)}")
        if guides and abs(guides[-1].y - guide.y) < _LABEL_HEIGHT:
            guides[-1] = guides[-1]._replace(label=f"{guides[-1].label}, {guide.label}")
            guide = guide._replace(label="")
        guides.append(guide)
    latest = f": {format_value(series[-1][-1][1])}" if series else ""
    return Panel(name, title + latest, format_value(top), line, area, guides)


def _rounded_up(value: float) -> float:
    """Round up to one significant digit, leaving room above the value."""
    unit = 10.0 ** math.floor(math.log10(value))
    return (math.floor(value / unit + 1e-9) + 1) * unit
