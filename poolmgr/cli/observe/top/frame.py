"""One screenful of `poolmgr top`, from samples. It reads no clock, process or terminal."""

import itertools
import sys
import textwrap
from collections.abc import Sequence
from typing import Any

from poolmgr.cli.observe.top.cells import TREND, amount, clip, duration, gauge, pad, size, sparkline
from poolmgr.cli.observe.top.samples import Sample, Span
from poolmgr.cli.output import counted, one_line
from poolmgr.core.model.server import STATES

Block = list[str]  # lines that are shown together, or not at all

WIDTH = 80
_DECISIONS = 5


def render(
    samples: Sequence[Sample], only: str | None = None, width: int = WIDTH, height: int = sys.maxsize
) -> list[str]:
    """`samples` are of one supervisor, oldest first. `only` names a queue or an entry."""
    status = samples[-1].status
    queues = [queue for queue in status["queues"] if only in (None, queue["name"], *queue["entries"])]
    names = {queue["name"] for queue in queues}
    servers = [server for server in status["servers"] if only in (None, server["name"], server["queue"])]
    decisions = [event for event in status["history"] if only is None or event["queue"] in names]
    latest = Span(samples[-2:][0], samples[-1])

    pools = [_queue(queue, samples) for queue in queues]
    rows = [[_server(server, latest)] for server in servers]
    events = [_decision(event, width) for event in decisions[::-1][:_DECISIONS]]
    # The heading and the gaps and titles of the three sections take six lines.
    rooms = _share(height - 6, [sum(map(len, blocks)) for blocks in (pools, rows, events)])
    lines = [_heading(Span(samples[0], samples[-1]))]
    if pools:
        lines += ["", *_fit(pools, [-queue["depth"] for queue in queues], rooms[0], "queue")]
    if rows:
        ranks = [STATES.index(server["state"]) for server in servers]
        titles = _row("SERVER", "SRVID", "PID", "QUEUE", "STATE", "DONE", "CPU", "RSS", "REQUEST")
        lines += ["", titles, *_fit(rows, ranks, rooms[1], "server")]
    if events and rooms[2]:
        lines += ["", "LATELY", *itertools.islice(itertools.chain(*events), rooms[2])]
    return [clip(line.rstrip(), width) for line in lines[:height]]


def _heading(span: Span) -> str:
    status = span.last.status
    left = f"{clip(status['domain'], 16)} is {status['state']} (pid {status['pid']})"
    return pad(left, 46) + (f"p50 / p99 over the last {duration(span.seconds)}" if span.seconds else "")


def _queue(queue: dict[str, Any], samples: Sequence[Sample]) -> Block:
    name, marks = queue["name"], queue["spawn"]
    steps = [Span(*pair) for pair in itertools.pairwise(samples[-TREND - 1 :])]
    whole = Span(samples[0], samples[-1])

    def times(title: str, histogram: str) -> str:
        middle, tail = (duration(whole.percentile(name, histogram, share)) for share in (0.5, 0.99))
        trend = sparkline([step.percentile(name, histogram, 0.99) for step in steps])
        return f"{title:<7} {middle:>5} / {tail:<5} {trend}"

    level = "load" if marks and marks["load"] else "depth"
    levels = [sample.queues.get(name, {}).get(level) for sample in samples]
    rates = [step.rate(name) for step in steps]
    lost = queue["refused"] + queue["expired"]
    depth = f"  {level:<5} {amount(queue[level]):>5} {sparkline(levels, marks['high'] if marks else 0)}"
    rate = f"  req/s {amount(rates[-1] if rates else None):>5} {sparkline(rates)}"
    lines = [
        _size(queue),
        pad(f"{depth} {_aim(queue)}", 45) + " " + times("wait", "wait"),
        pad(rate + f" {amount(lost)} turned away" * bool(lost), 45) + " " + times("service", "service_time"),
    ]
    if queue["cannot_grow"] and queue["depth"]:
        lines.append(f"  cannot grow: {queue['cannot_grow']}")
    return lines


def _size(queue: dict[str, Any]) -> str:
    bar = gauge(queue["busy"], queue["servers"], queue["max"])
    servers = (
        f"{counted(queue['servers'], 'server')} ({queue['min']} to {queue['max']}), {queue['busy']} busy"
    )
    return pad(f"{pad(queue['name'], 13)} {bar:<12} {servers}", 65) + _countdown(queue["next"]).rjust(15)


def _countdown(coming: dict[str, Any] | None) -> str:
    if coming is None:
        return ""
    left = round(coming["in"], 1)
    return f"{coming['change']} in {duration(left)}" if left else f"{coming['change']} is due"


def _aim(queue: dict[str, Any]) -> str:
    if marks := queue["spawn"]:
        return f"low {amount(marks['low'])}, high {amount(marks['high'])}"
    return f"target {duration(queue['target_wait'])}" if queue["target_wait"] else ""


def _server(server: dict[str, Any], span: Span) -> str:
    usage, cpu = span.last.usage.get(server["pid"]), span.cpu(server["pid"])
    row = _row(
        server["name"],
        str(server["srvid"]),
        str(server["pid"] or "-"),
        server["queue"] or "-",
        server["state"],
        amount(server["done"]),
        "-" if cpu is None else f"{cpu:.0%}",
        size(usage.rss if usage else None),
        "",
    )
    if server["service"]:
        return row + f"{duration(server['running_for'])} {server['service']}"
    return row + str(server["fault"] or "")


def _row(
    name: str, srvid: str, pid: str, queue: str, state: str, done: str, cpu: str, rss: str, rest: str
) -> str:
    return (
        f"{pad(name, 12)} {srvid:>5} {pid:>7} {pad(queue, 11)} {state:<8} {done:>5} {cpu:>4} {rss:>5} {rest}"
    )


def _decision(event: dict[str, Any], width: int) -> Block:
    ago = f"{duration(event['ago']):>5} ago  "
    lines = textwrap.wrap(one_line(event["message"]), max(20, width - len(ago)), max_lines=2, placeholder="…")
    return [(" " * len(ago) if index else ago) + line for index, line in enumerate(lines)]


def _share(room: int, needs: list[int]) -> list[int]:
    """Deals lines to the queues, servers and decisions, as 3 to 2 to 1, until each has what it needs."""
    given = [0] * len(needs)
    for index in itertools.cycle((0, 0, 0, 1, 1, 2)):
        if sum(given) >= min(room, sum(needs)):
            break
        given[index] += given[index] < needs[index]
    return given


def _fit(blocks: list[Block], ranks: list[int], room: int, noun: str) -> list[str]:
    """If there is no room for all, those of lowest rank, and a count of the rest."""
    if sum(map(len, blocks)) <= room:
        return [line for block in blocks for line in block]
    lines: list[str] = []
    waiting = sorted(range(len(blocks)), key=ranks.__getitem__)
    while len(lines) + len(blocks[waiting[0]]) < room:
        lines += blocks[waiting.pop(0)]
    return [*lines, f"… and {counted(len(waiting), f'more {noun}')}"]
