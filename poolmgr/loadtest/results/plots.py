"""Plots load, depth, servers and latency on one time axis. Only this module needs matplotlib."""

import io
import math

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from poolmgr.loadtest.results.report import Report
from ubb.durations import format_duration

_BLUE, _ORANGE, _GREEN, _RED = "#0072b2", "#e69f00", "#009e73", "#d55e00"
# Each plot's label maps to its lines. A line is a field of Point, a name and a colour.
_PLOTS = {
    "Load (requests/s)": (
        ("offered", "offered", _BLUE),
        ("replies", "replies", _GREEN),
        ("errors", "errors", _RED),
    ),
    "Depth": (("depth", "waiting", _BLUE),),
    "Servers": (("servers", "servers", _BLUE), ("busy", "busy", _ORANGE)),
    "Latency": (
        ("latency_p99", "latency p99", _BLUE),
        ("latency_p50", "latency p50", _GREEN),
        ("wait_p99", "queue wait p99", _ORANGE),
    ),
}


def chart(report: Report) -> str:
    """Return the plots as an <svg> element, which holds none of the user's text."""
    figure = Figure(figsize=(10, 8), layout="constrained")
    unit, seconds = ("hours", 3600) if report.duration > 4 * 3600 else ("seconds", 1)
    edges = [at / seconds for at in (*(point.at for point in report.timeline), report.duration)]
    panels = figure.subplots(len(_PLOTS), sharex=True)
    for axes, (label, lines) in zip(panels, _PLOTS.items(), strict=True):
        axes.set_ylabel(label)
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
        if report.warmup:
            axes.axvspan(0, report.warmup / seconds, color="0.9", label="warm-up")
        drawn: list[float] = []
        for rank, (key, name, colour) in enumerate(lines):
            values = [getattr(point, key) for point in report.timeline]
            if known := [value for value in values if value is not None]:
                heights = [math.nan if value is None else value for value in values]
                axes.stairs(heights, edges, baseline=None, label=name, color=colour, zorder=5 - rank)
                drawn += known
        if drawn:
            _scale(axes, drawn, times=label == "Latency")
            axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
        else:
            axes.text(0.5, 0.5, "not known", transform=axes.transAxes, ha="center", color="0.4")
            axes.set_yticks([])
    panels[-1].set(xlabel=f"Time ({unit})", xlim=(0, edges[-1]))
    output = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "poolmgr"}):
        figure.savefig(output, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return "<svg" + output.getvalue().partition("<svg")[2]


def _scale(axes: Axes, values: list[float], *, times: bool) -> None:
    if times:
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: format_duration(value)))
    else:
        axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    top = max(values) or 1.0
    axes.set_ylim(-0.02 * top, 1.08 * top)
