"""Writes the results into the tables and the chart of docs/performance.md."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from bench.harness import Row

PAGE = Path(__file__).parents[1] / "docs/performance.md"
TITLES = ["Measure", "poolmgr", "Compared with", "", "Ratio", "Target"]


def cells(row: Row) -> list[str]:
    ours = _amount(row.ours, row.unit)
    if row.theirs is None:
        return [row.measure, ours, row.peer, "missing", "", ""]
    ratio, target = row.ours / row.theirs, ""
    if row.at_most is not None:
        target = f"≤ {row.at_most:g}: {'met' if ratio <= row.at_most else '**missed**'}"
    elif row.at_least is not None:
        target = f"≥ {row.at_least:g}: {'met' if ratio >= row.at_least else '**missed**'}"
    if row.failed_calls:
        target = f"**missed**: {row.failed_calls:,} of the calls failed"
    return [row.measure, ours, row.peer, _amount(row.theirs, row.unit), f"{ratio:.3g}", target]


def write_table(name: str, lines: Sequence[Sequence[str]]) -> None:
    """Replace the table between the page's two `<!-- name -->` comments."""
    head, *body = (f"| {' | '.join(line)} |" for line in lines)
    table = "\n".join([head, "|---" * len(lines[0]) + "|", *body])
    mark = f"<!-- {name} -->"
    before, _, after = PAGE.read_text().split(mark)
    PAGE.write_text(f"{before}{mark}\n{table}\n{mark}{after}")


def write_chart(rows: Iterable[Row]) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    rows = list(rows)
    figure = Figure((9, 2.6), layout="constrained")
    panels = (
        ("unpinned", "µs", "One caller's median (µs); less is better"),
        ("128", "/s", "Requests/s, 128 outstanding"),
    )
    for axes, (word, unit, title) in zip(figure.subplots(1, 2), panels, strict=True):
        values = {}
        for row in (row for row in rows if word in row.measure and row.unit == unit and row.theirs):
            values[f"poolmgr {'NATIVE' if 'NATIVE' in row.measure else 'ZMQ'}"] = row.ours
            values[row.peer.strip("`")] = row.theirs or 0.0
        names = sorted(values, key=values.__getitem__, reverse=word == "unpinned")
        colours = ["#1f6feb" if name.startswith("poolmgr") else "#9aa4af" for name in names]
        axes.bar_label(
            axes.barh(names, [values[name] for name in names], color=colours), fmt="{:,.0f}", padding=3
        )
        axes.set(title=title, xticks=[], xmargin=0.2, frame_on=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "poolmgr"}):
        figure.savefig(PAGE.with_suffix(".svg"), metadata={"Date": None, "Creator": None})


def _amount(value: float, unit: str) -> str:
    number = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    return f"{number}{' ' * (not unit.startswith('/'))}{unit}".strip()
