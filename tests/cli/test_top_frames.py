"""What `top` draws, from the status of a core on a simulated clock."""

import math

import pytest
from rich.cells import cell_len
from support.fake_shell import FakeShell

from poolmgr.cli.observe.top.frame import duration, gauge, plain, render, sparkline
from poolmgr.cli.observe.top.samples import ProcessUsage, StatusSample
from poolmgr.cli.observe.top.screen import styled
from poolmgr.cli.output import one_line
from poolmgr.histogram import Histogram

PAPER = 'shop RQADDR=Q MIN=2 MAX=10 CLOPT="-A -p 2,60:5,10"'


def take_sample(shell):
    """Sample a domain in which each server uses half a core."""
    status = shell.domain.status(lambda server: 100 + server.srvid, shell.now) | {"pid": 99}
    usage = {server["pid"]: ProcessUsage(shell.now / 2, 20 * 2**20) for server in status["servers"]}
    return StatusSample(shell.now, status, usage)


def watch(shell, seconds):
    samples = [take_sample(shell)]
    for _ in range(seconds):
        shell.wait(1)
        samples.append(take_sample(shell))
    return samples


def draw(samples, width=80, height=24):
    return [styled(line, width).plain for line in render(samples, None, (width, height))]


def words(lines):
    return [" ".join(line.split()) for line in lines]


def test_a_pool_under_load():
    shell = FakeShell(PAPER)
    shell.calls(100, takes=0.45)
    samples = watch(shell, 12)
    assert draw(samples) == list(map(plain, render(samples)))
    assert words(draw(samples)) == [
        "app is running (pid 99) p50 / p99 over the last 12s",
        "",
        "Q ███······· 3 servers (2 to 10), 3 busy spawn in 8s",
        "depth 41 ████▇▇▇▆▆▅▅▅ low 2, high 5 wait 6.3s / 12s ▂▂▃▃▄▅▆▆▇▇██",
        "req/s 6 ▆▆▆▆█▆▆▆█▆██ service 500ms / 500ms ████████████",
        "",
        "SERVER SRVID PID QUEUE STATE DONE CPU RSS REQUEST",
        "shop 1 101 Q busy 26 50% 20M 300ms WORK",
        "shop 2 102 Q busy 26 50% 20M 300ms WORK",
        "shop 3 103 Q busy 4 50% 20M 200ms WORK",
        "",
        "LATELY",
        "2s ago Q 2 -> 3 servers: depth 54 has been above high water 5 for 10.0 s",
    ]


def test_slots_in_use_are_shown():
    shell = FakeShell("shop RQADDR=Q MIN=2 MAX=4 CONCURRENCY=100")
    shell.calls(75, takes=60)
    lines = words(draw(watch(shell, 1)))
    assert lines[2] == "Q █░·· 2 servers (2 to 4), 75/200 slots"
    assert lines[-1] == "shop 2 102 Q busy 0 50% 20M 37/100 1s WORK"


def test_the_countdown_comes_true():
    shell = FakeShell(PAPER)
    shell.calls(9, takes=15)
    shell.wait(4)
    assert take_sample(shell).queues["Q"]["next"] == {"change": "spawn", "in": 6}
    shell.wait(50)
    resize = take_sample(shell).queues["Q"]["next"]
    assert resize["change"] == "decay"
    shell.wait(3600)
    assert shell.times("decay")[0] == 54 + resize["in"]
    assert take_sample(shell).queues["Q"]["next"] is None


def test_a_pool_at_max_has_a_reason_and_no_countdown():
    shell = FakeShell(PAPER)
    shell.calls(30, takes=math.inf)
    shell.wait(200)
    text = "\n".join(draw([take_sample(shell)]))
    assert "cannot grow: it is at MAX=10" in text and "spawn in" not in text


@pytest.mark.parametrize(("width", "height"), [(80, 24), (80, 9), (40, 50), (1, 1)])
def test_a_large_domain_fits_the_screen(width, height):
    shell = FakeShell(f"other MIN=30\n{PAPER}")
    shell.calls(200, takes=100)
    lines = draw(watch(shell, 2), width, height)
    assert 0 < len(lines) <= height and max(map(cell_len, lines)) <= width
    if height == 24:
        assert any("more queues" in line for line in lines) and "more servers" in lines[-1]


def test_a_name_chooses_one_pool():
    samples = [take_sample(FakeShell(f"other\n{PAPER}"))]
    assert render(samples, "Q") == render(samples, "shop")
    assert "other" in str(render(samples)) and "other" not in str(render(samples, "Q"))


@pytest.mark.parametrize("text", ["\x1b[2J\x9b1m\r\n\u202e", "注文" * 60, "[/b][red]:smile:"])
def test_users_text_stays_text_and_in_its_columns(text):
    sample = take_sample(FakeShell(PAPER))
    sample.status.update(domain=text, history=[{"ago": 1, "queue": "Q", "message": text}])
    sample.status["queues"][0].update(name=text, depth=1, cannot_grow=text)
    sample.status["servers"][0].update(name=text, queue=text, service=text, running_for=1)
    sample.status["servers"][1].update(fault=text)
    assert all(line.isprintable() and cell_len(line) <= 80 for line in draw([sample]))
    assert one_line(text)[:16] in draw([sample])[0]
    piped = list(map(plain, render([sample])))
    assert all(map(str.isprintable, piped)) and "".join(piped).count(one_line(text)) == 8


def test_a_percentile_is_its_buckets_bound():
    counted = Histogram()
    for seconds in [0.09] * 98 + [0.25, 1e6]:
        counted.add(seconds)
    histogram = Histogram.from_json(counted.to_json())
    assert [histogram.percentile(percent) for percent in (50, 99, 100)] == [0.1, 0.25, math.inf]
    assert Histogram().percentile(50) is None


def test_durations_sparklines_and_gauges():
    times = None, 1e-5, 8e-5, 0.00125, 0.9999, 59, 600, 9000, 1e6, math.inf
    assert " ".join(map(duration, times)) == "- 0 80us 1.2ms 1s 59s 10m 2.5h 12d >2h"
    assert sparkline([0, 1, None, 100, math.inf]).lstrip() == "▁▂ ██"
    assert (gauge(1, 2, 4), gauge(0, 1, 500), gauge(3, 3, 2)) == ("█░··", "░·········", "███")
