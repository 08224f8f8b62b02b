"""Lays out one screen of `poolmgr top` from samples. It reads no clock, process or terminal."""

import itertools
import math
import sys
import textwrap
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from poolmgr.cli.observe.top.samples import Interval, StatusSample
from poolmgr.cli.output import counted, one_line, slots_in_use
from poolmgr.core.values import STATES
from poolmgr.histogram import BOUNDS
from ubb.durations import format_duration

TREND = 12  # The number of samples in a sparkline.

_LEVELS = "▁▂▃▄▅▆▇█"
_TO_ASCII = str.maketrans(_LEVELS + "░·…", "_.-=+*%#o.~")
_GAUGE_WIDTH = 10
_MAX_DECISIONS = 5
_STATE_STYLES = {"busy": "green", "backoff": "yellow", "dead": "red"}


class Field(NamedTuple):
    """A part of a line. A width of 0 is that of the text, and the style is one of rich's."""

    text: str
    width: int = 0
    align: Literal["left", "right"] = "left"
    style: str = ""


Line = list[Field]
Block = list[Line]  # These lines are shown together, or not at all.


def render(
    samples: Sequence[StatusSample], only: str | None = None, size: tuple[int, int] = (sys.maxsize,) * 2
) -> list[Line]:
    """Lay out one supervisor's samples, which come oldest first. `only` names a queue or an entry."""
    status, (width, height) = samples[-1].status, size
    queues = [queue for queue in status["queues"] if only in (None, queue["name"], *queue["entries"])]
    names = {queue["name"] for queue in queues}
    servers = [server for server in status["servers"] if only in (None, server["name"], server["queue"])]
    decisions = [event for event in status["history"] if only is None or event["queue"] in names]
    latest = Interval(samples[-2:][0], samples[-1])

    pools = [_queue(queue, samples) for queue in queues]
    titles = _server_titles(servers, width)
    rows = [[_server(server, latest, titles)] for server in servers]
    events = [_decision(event, width) for event in decisions[::-1][:_MAX_DECISIONS]]
    machines = [[_machine(machine, only)] for machine in status.get("machines", ())]
    lost_first = [int(machine["state"] == "up") for machine in status.get("machines", ())]
    top = [[], *_fit(machines, lost_first, max(2, height // 4), "machine")] if machines else []
    # The heading, and the gaps and titles of the three sections, take six lines.
    heights = _share(height - 6 - len(top), [sum(map(len, blocks)) for blocks in (pools, rows, events)])
    lines = [_heading(Interval(samples[0], samples[-1])), *top]
    if pools:
        lines += [[], *_fit(pools, [-queue["depth"] for queue in queues], heights[0], "queue")]
    if rows:
        ranks = [STATES.index(server["state"]) for server in servers]
        lines += [[], titles, *_fit(rows, ranks, heights[1], "server")]
    if events and heights[2]:
        lines += [[], [Field("LATELY", style="bold")], *list(itertools.chain(*events))[: heights[2]]]
    return lines[:height]


def plain(line: Line) -> str:
    """Return a line for a pipe. Text that is too long for its field is not cut."""
    pad = {"left": str.ljust, "right": str.rjust}
    return " ".join(pad[field.align](one_line(field.text), field.width) for field in line).rstrip()


def encodable(text: str) -> str:
    """Replace each character that standard output cannot encode with a single one that it can."""
    encoding = sys.stdout.encoding
    text = text if encoding.lower().startswith("utf") else text.translate(_TO_ASCII)
    return text.encode(encoding, "replace").decode(encoding)


def _heading(interval: Interval) -> Line:
    status = interval.last.status
    period = f"p50 / p99 over the last {duration(interval.seconds)}" if interval.seconds else ""
    state = f"is {status['state']} (pid {status['pid']})".ljust(44 - len(status["domain"]))
    return [Field(status["domain"], style="bold"), Field(state), Field(period)]


def _machine(machine: dict[str, Any], only: str | None) -> Line:
    queues = [queue for queue in machine["queues"] if only in (None, queue["name"])]
    servers, busy, depth = (sum(queue[key] for queue in queues) for key in ("servers", "busy", "depth"))
    is_up = machine["state"] == "up"
    state = Field("this" if machine["this"] else machine["state"], 5, style="" if is_up else "red")
    counts = f"{counted(servers, 'server')}, {busy} busy, {depth} waiting" if is_up else ""
    return [Field(machine["name"], 24, style="bold"), state, Field(counts)]


def _queue(queue: dict[str, Any], samples: Sequence[StatusSample]) -> Block:
    name, marks = queue["name"], queue["spawn"]
    steps = [Interval(*pair) for pair in itertools.pairwise(samples[-TREND - 1 :])]
    whole = Interval(samples[0], samples[-1])

    def percentiles(title: str, histogram: str) -> Field:
        p50, p99 = (duration(whole.percentile(name, histogram, percent)) for percent in (50, 99))
        trend = sparkline([step.percentile(name, histogram, 99) for step in steps])
        return Field(f"{title:<7} {p50:>5} / {p99:<5} {trend}")

    level = "load" if marks and marks["load"] else "depth"
    levels = [sample.queues.get(name, {}).get(level) for sample in samples]
    rates = [step.rate(name) for step in steps]
    lost = queue["refused"] + queue["expired"]
    depth = f"  {level:<5} {_amount(queue[level]):>5} {sparkline(levels, marks['high'] if marks else 0)}"
    stored = f" {_amount(queue['stored'])} stored" if queue.get("stored") else ""
    rate = f"  req/s {_amount(rates[-1] if rates else None):>5} {sparkline(rates)}"
    busy, use = queue["busy"], f"{queue['busy']} busy"
    if slots := slots_in_use(queue):
        busy, use = queue["servers"] * queue["slots_used"] / queue["slots"], f"{slots} slots"
    size = f"{counted(queue['servers'], 'server')} ({queue['min']} to {queue['max']}), {use}"
    bar = Field(gauge(busy, queue["servers"], queue["max"]), 12, style="green")
    lines = [
        [Field(name, 13, style="bold"), bar, Field(size, 37), Field(_countdown(queue["next"]), 15, "right")],
        [Field(f"{depth} {_policy(queue)}", 45), percentiles("wait", "wait")],
        [
            Field(rate + stored + f" {_amount(lost)} turned away" * bool(lost), 45),
            percentiles("service", "service_time"),
        ],
    ]
    if queue["cannot_grow"] and queue["depth"]:
        lines.append([Field(f"  cannot grow: {queue['cannot_grow']}", style="yellow")])
    return lines


def _countdown(resize: dict[str, Any] | None) -> str:
    if resize is None:
        return ""
    left = round(resize["in"], 1)
    return f"{resize['change']} in {duration(left)}" if left else f"{resize['change']} is due"


def _policy(queue: dict[str, Any]) -> str:
    if marks := queue["spawn"]:
        return f"low {_amount(marks['low'])}, high {_amount(marks['high'])}"
    return f"target {duration(queue['target_wait'])}" if queue["target_wait"] else ""


def _server_titles(servers: list[dict[str, Any]], width: int) -> Line:
    """Return the titles, which set the columns' widths. On a wide screen, long names widen their columns."""

    def name_width(key: str, least: int) -> int:
        longest = max((len(server[key] or "") for server in servers), default=0)
        return max(least, min(longest, least + (width - 80) // 2))

    titles = [
        *(Field("SERVER", name_width("name", 12)), Field("SRVID", 5, "right"), Field("PID", 7, "right")),
        *(Field("QUEUE", name_width("queue", 11)), Field("STATE", 8), Field("DONE", 5, "right")),
        *(Field("CPU", 4, "right"), Field("RSS", 5, "right"), Field("REQUEST")),
    ]
    return [title._replace(style="bold") for title in titles]


def _server(server: dict[str, Any], interval: Interval, titles: Line) -> Line:
    usage, cpu = interval.last.usage.get(server["pid"]), interval.cpu(server["pid"])
    running = server["service"] and f"{duration(server['running_for'])} {server['service']}"
    if running and (slots := slots_in_use(server)):
        running = f"{slots} {running}"
    values = [
        *(server[key] or "-" for key in ("name", "srvid", "pid", "queue", "state")),
        _amount(server["done"]),
        "-" if cpu is None else f"{cpu:.0%}",
        _memory(usage.rss) if usage else "-",
        running or server["fault"] or "",
    ]
    style = _STATE_STYLES.get(server["state"], "")
    return [
        title._replace(text=str(value), style=style if title.text == "STATE" else "")
        for title, value in zip(titles, values, strict=True)
    ]


def _decision(event: dict[str, Any], width: int) -> Block:
    ago = f"{duration(event['ago']):>5} ago "
    lines = textwrap.wrap(one_line(event["message"]), max(20, width - 11), max_lines=2, placeholder="…")
    return [[Field("" if index else ago, 10, style="dim"), Field(line)] for index, line in enumerate(lines)]


def _share(height: int, needs: list[int]) -> list[int]:
    """Share lines among the queues, servers and decisions as 3 to 2 to 1, until each has what it needs."""
    given = [0] * len(needs)
    for index in itertools.cycle((0, 0, 0, 1, 1, 2)):
        if sum(given) >= min(height, sum(needs)):
            break
        given[index] += given[index] < needs[index]
    return given


def _fit(blocks: list[Block], ranks: list[int], height: int, noun: str) -> list[Line]:
    """Return the lines of all blocks if they fit, or else those of lowest rank and a count of the rest."""
    if sum(map(len, blocks)) <= height:
        return [line for block in blocks for line in block]
    lines: list[Line] = []
    hidden = sorted(range(len(blocks)), key=ranks.__getitem__)
    while len(lines) + len(blocks[hidden[0]]) < height:
        lines += blocks[hidden.pop(0)]
    return [*lines, [Field(f"… and {counted(len(hidden), f'more {noun}')}", style="dim")]]


def sparkline(values: Sequence[float | None], scale: float = 0.0) -> str:
    """Draw values with the newest on the right. Full height is the greatest of the values and `scale`."""
    values = values[-TREND:]
    top = max([scale, *(value for value in values if value and value < math.inf)]) or 1.0
    heights = (None if value is None else math.ceil(min(1.0, value / top) * 7) for value in values)
    return "".join(" " if height is None else _LEVELS[height] for height in heights).rjust(TREND)


def gauge(busy: float, servers: int, maximum: int) -> str:
    """Draw a bar of the busy servers, the other servers, and the room left below MAX."""
    maximum = max(maximum, servers, 1)
    width = min(maximum, _GAUGE_WIDTH)
    full, used = (math.ceil(count * width / maximum) for count in (busy, servers))
    return ("█" * full).ljust(used, "░").ljust(width, "·")


def duration(seconds: float | None) -> str:
    """Format a time in five columns. The histogram's first bucket shows as 0, and its last as >2h."""
    if seconds is None:
        return "-"
    if seconds == math.inf:
        return ">2h"
    return "0" if seconds <= BOUNDS[0] else format_duration(seconds, narrow=True)


def _amount(value: float | None) -> str:
    """Format a number in five columns at most."""
    if value is None:
        return "-"
    if value < 99999.5:
        return f"{round(value, 1 if value < 10 else 0):g}"
    return f"{value / 1e3:.0f}k" if value < 1e6 else f"{value / 1e6:.0f}M"


def _memory(size: int) -> str:
    return f"{size / 2**20:.0f}M" if size < 1000 * 2**20 else f"{size / 2**30:.1f}G"
