"""`poolmgr simulate`, which starts no process, and the reports that it shares with `bench`."""

import json
import re
import shlex
import tracemalloc
from pathlib import Path

import pytest
from click.testing import CliRunner
from support.domains import REPOSITORY

from poolmgr.cli.main import main
from poolmgr.config.load import load

SCENARIOS = REPOSITORY / "configs/scenarios"
ONE = "work RQADDR=Q MIN=1 MAX=1"
TWO = 'a RQADDR=QA MIN=1 MAX=4\nb RQADDR=QB MIN=1 MAX=4 CLOPT="-s B"\nc RQADDR=QC'
EASY = "--rate 2 --even --time 100ms"
BURST = "--rate 2 --burst 30,5,30 --duration 30 --time 'exponential 200ms'"
HEAD = {"format": "poolmgr-trace", "version": 1}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(servers, options, status=0):
    Path("app.ubb").write_text(f"*SERVERS\n{servers}\n")
    result = CliRunner().invoke(main, ["simulate", "app.ubb", *shlex.split(options)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def report(servers, options, status=0):
    return json.loads(run(servers, f"{options} --json", status).stdout)


def write_trace(*lines, end="\n"):
    Path("t.trace").write_text("\n".join(map(json.dumps, lines)) + end)


def test_figures_that_can_be_worked_out_by_hand():
    """Request n comes at n + 0.5 s, and starts at 2n + 0.5 s. The warm-up takes the first two."""
    found = report(ONE, "--rate 1 --even --time 2s --duration 10 --warmup 2")
    assert (found["format"], found["version"], found["requests"]) == ("poolmgr-report", 1, 8)
    assert (found["wait"]["mean"], found["wait"]["max"], found["time"]["p50"]) == pytest.approx((5.5, 9, 2))
    assert (found["latency"]["mean"], found["throughput"]) == pytest.approx((7.5, 0.5))
    assert (found["server_seconds"], found["queues"]["Q"]["peak_depth"]) == pytest.approx((18.5, 5))


@pytest.mark.parametrize("slots", ["MAXDISPATCHTHREADS=8", "CONCURRENCY=8"])
def test_a_server_runs_as_many_requests_as_it_has_slots(slots):
    found = report(f"{ONE} {slots}", "--callers 16 --time 100ms --duration 5.05 --warmup 1.05")
    assert (found["throughput"], found["latency"]["p50"]) == pytest.approx((80, 0.2), rel=0.01)
    (best,) = report(f"{ONE} {slots}", "--rate 30 --time 100ms -d 3 --recommend --wait 50ms")[
        "recommendations"
    ]
    assert best["max"] == best["fixed_servers"] == 1


def test_a_timeout_frees_a_slot_only_under_concurrency():
    options = "--rate 1 --even --time 1h --duration 6 --timeout 1500ms"
    assert report(f"{ONE} CONCURRENCY=2", options, status=1)["queues"]["Q"]["peak_depth"] == 0
    assert report(f"{ONE} MAXDISPATCHTHREADS=2", options, status=1)["queues"]["Q"]["peak_depth"] > 0


def test_a_batch_comes_from_an_option_a_scenario_or_a_trace():
    """Requests come each 100 ms, so a batch of three starts 250 ms after its first."""
    Path("s.yaml").write_text(
        "services: {X: {time: 200ms, batch: 8, wait: 250ms}}\nphases: [{duration: 3s, rate: 10}]"
    )
    batches = [{"service": "X", "size": 8, "wait": 0.25}]
    queues = [{"name": "Q", "entries": ["work"], "services": ["X"], "start_time": 0, "batches": batches}]
    write_trace(HEAD | {"queues": queues}, *([number / 10, "X", 0.2, None] for number in range(30)))
    by_option = "--rate 10 --even -d 3 --time 200ms --batch 8 --batch-wait 250ms"
    for options in (by_option, "--scenario s.yaml --even", "--trace t.trace"):
        found = report(ONE, options)
        assert (found["wait"]["mean"], found["latency"]["mean"]) == pytest.approx((0.15, 0.35))
    assert "--batch-wait needs --batch" in run(ONE, f"{EASY} --batch-wait 1s", status=2).stderr
    Path("s.yaml").write_text("services: {X: {time: 1s, wait: 1s}}\nphases: [{duration: 3s, rate: 10}]")
    assert "needs `batch`" in run(ONE, "--scenario s.yaml", status=1).stderr


def test_a_closed_loop_keeps_its_callers_busy():
    found = report(ONE, "--callers 3 --time 100ms --duration 20 --warmup 1")
    assert (found["throughput"], found["latency"]["p50"]) == pytest.approx((10, 0.3), rel=0.01)


def test_a_timeout_counts_as_a_wait_and_a_refusal_does_not():
    found = report(ONE, "--rate 1 --even --time 1h --duration 4 --timeout 5s MAXQUEUE=2", status=1)
    assert found["errors_by_code"] == {"TPETIME": 3, "TPELIMIT": 1}
    assert (found["wait"]["mean"], found["latency"]["mean"]) == pytest.approx((5, 5))


def test_servers_are_killed_and_recycled_as_the_file_says():
    servers = f"{ONE} RECYCLE=3\n*SERVICES\nWORK SVCTIMEOUT=1"
    found = report(servers, "--rate 0.5 --even --time 'uniform 0 2s' --duration 10m")
    assert found["requests"] == 300 and 120 < found["errors_by_code"]["TPESVCERR"] < 180


def test_values_stand_in_for_those_of_the_file():
    def outcome(servers, words=""):
        found = report(servers, f"{BURST} {words}")
        return found["wait"], found["queues"]

    marks = outcome('work RQADDR=Q MIN=1 MAX=9 CLOPT="-p 1,3:2,100ms"')
    assert marks == outcome(ONE, "MAX=9 LOW=1 TERMINATE=3 HIGH=2 CREATE=100ms") != outcome(ONE)
    assert outcome("work RQADDR=Q MIN=1 MAX=9 TARGETWAIT=1s") == outcome(ONE, "MAX=9 TARGETWAIT=1s") != marks


def test_seeds_are_averaged():
    first, second, both = (
        report(ONE, f"{BURST} {seeds}") for seeds in ("--seed 4", "--seed 5", "--seed 4 --seeds 2")
    )
    assert first["requests"] != second["requests"] and both["seeds"] == [4, 5]
    for key in ("requests", "server_seconds", "throughput"):
        assert both[key] == pytest.approx((first[key] + second[key]) / 2)


def test_slow_starts_bring_advice():
    servers = "work RQADDR=Q MIN=1 MAX=20 TARGETWAIT=250ms"
    assert re.search(r"advice: Q.*MIN=\d+", run(servers, f"{BURST} --start-time 5s").stdout)
    assert "advice" not in run(servers, BURST).stdout


def test_each_service_finds_its_queue():
    Path("mix.yaml").write_text("services: {A: {queue: a}, B: , C: }\nphases: [{duration: 9, rate: 9}]")
    assert "which of QA, QC offers C" in run(TWO, "-s mix.yaml --time 1ms", status=1).stderr
    found = report(TWO, "-s mix.yaml --time 1ms --queue QC")
    assert list(found["queues"]) == ["QA", "QB", "QC"] and not found["errors"]
    assert list(report(TWO, f"{EASY} --service B")["queues"]) == ["QB"]
    assert len(report("work MIN=2", EASY)["queues"]) == 2


@pytest.mark.parametrize("path", sorted(SCENARIOS.glob("*.yaml")), ids=lambda path: path.stem)
def test_a_shipped_scenario_runs(path):
    found = report((SCENARIOS / "app.ubb").read_text().partition("*SERVERS")[2], f"-s {path}")
    assert found["requests"] > 10_000 and not found["errors"]


def test_memory_does_not_grow_with_the_run():
    def peak(rate):
        tracemalloc.start()
        try:
            run(ONE, f"--rate {rate} --even --time 0.01ms --duration 1")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(10)
    assert peak(5000) < peak(50) + 30_000


def test_a_trace_is_replayed_in_order_of_arrival():
    queues = [{"name": "QC", "entries": ["c"], "services": ["X"], "start_time": 0.5}]
    rows = [2, "X", 1, None], [1, "X", 3, None], [9, "X", None, None], [3, "Y", None, None]
    write_trace(HEAD | {"queues": queues}, *rows, {"duration": 20, "lost": 6}, end='\n[10, "X')
    found = report(TWO, "--trace t.trace MIN=0 HIGH=9")
    assert (found["requests"], found["duration"], list(found["queues"])) == (3, 20, ["QC"])
    assert (found["wait"]["mean"], found["work"]) == pytest.approx(((0.5 + 2.5 + 0) / 3, 7))
    assert re.search("never finished.* Y .*missed 6", " ".join(found["notes"]))


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([[1, "X", 1, None]], "t.trace:1: this is not a trace"),
        ([HEAD | {"version": 2}], "has version 2"),
        ([HEAD], "holds no request"),
        ([HEAD, [1, "X", -1, None]], "t.trace:2: a request must be"),
        ([HEAD, {"queues": 3}], "t.trace:2: this line"),
    ],
)
def test_a_bad_trace_is_explained(lines, message):
    write_trace(*lines)
    assert message in run(ONE, "--trace t.trace", status=1).stderr


@pytest.mark.parametrize(
    "written",
    [
        'work RQADDR=Q\n  RECYCLE=900 TARGETWAIT=300ms MAX=2 CLOPT="-A -o out -- -p 80"',
        'DEFAULT: CLOPT="-Ap L9,9:99,9 -o out -- -p 80"\nwork RQADDR=Q RECYCLE=900',
        'DEFAULT: TARGETWAIT=9s\nwork RQADDR=Q RECYCLE=900 CLOPT="-o out -- -p 80"',
    ],
)
def test_the_recommended_line_can_be_pasted(written):
    found = report(written, f"{BURST} --recommend --wait 300ms --seeds 1")
    (advised,) = found["recommendations"]
    pasted = report(written.partition("work")[0] + advised["line"], BURST)
    assert pasted["wait"] == found["wait"] and pasted["wait"]["p99"] <= 0.3
    assert pasted["server_seconds"] < 0.7 * advised["fixed_server_seconds"]
    (entry,) = load("app.ubb", programs=False).settings.entries
    assert (entry.recycle, entry.launch.args, Path(entry.launch.stdout).name) == (900, ("-p", "80"), "out")
    for servers, status in ((advised["fixed_servers"], 0), (advised["fixed_servers"] - 1, 1)):
        run(ONE, f"{BURST} MIN={servers} MAX={servers} --require 'wait.p99<=300ms'", status)


def test_slow_starts_raise_the_recommended_min():
    def least(start):
        options = f"{BURST} --recommend --wait 300ms --seeds 1 --start-time {start}"
        return report(ONE, options)["recommendations"][0]["min"]

    assert least("10s") > least("10ms") + 2


@pytest.mark.parametrize(
    ("rule", "status"),
    [
        ("latency.p99.9 < 101ms", 0),
        ("WORK:time.mean<99ms", 1),
        ("errors<1%", 0),
        ("errors<=0", 0),
        ("throughput>=3/s", 1),
        ("server_seconds<11", 0),
        ("lag.p99<1s", 1),
        ("wait.p99<250", 2),
        ("wiat.p99<1s", 2),
        ("OTHER:wait.p99<1s", 2),
        ("wait.p99", 2),
    ],
)
def test_a_threshold_sets_the_exit_status(rule, status):
    run(ONE, f"{EASY} --require '{rule}'", status)


def test_a_baseline_sets_the_exit_status():
    run(ONE, f"{EASY} --save old.json")
    run(ONE, f"{EASY} --baseline old.json")
    slower = "--rate 2 --even --time 120ms --baseline old.json"
    assert "latency.p50<=110ms" in run(ONE, slower, status=1).stderr
    run(ONE, f"{slower} --tolerance 25%")
    assert "server_seconds" in run(ONE, f"{EASY} --baseline old.json MIN=2 MAX=2", status=1).stderr
    assert "duration was 10" in run(ONE, f"{EASY} --baseline old.json --duration 5").stdout


def test_the_page_is_one_file_in_which_text_stays_text():
    printed = run(ONE, f"{EASY} --service '<script>\x1b[2J' --html page.html").stdout
    page = Path("page.html").read_text()
    assert "&lt;script&gt;" in page and "<script" not in page and "\x1b" not in page + printed
    assert page.count("<svg") == 1 and not re.search(r'(src|href)="[^#]', page)
    assert all(f">{label}" in page for label in ("Load", "Depth", "Servers", "Latency"))


@pytest.mark.parametrize(
    ("servers", "options", "status", "message"),
    [
        (ONE, "", 2, "give a load"),
        (ONE, "--rate 1", 1, "how long WORK takes"),
        (ONE, "--rate inf", 2, "is not a rate"),
        (ONE, f"{EASY} --callers 2", 2, "--rate does not go with --callers"),
        (ONE, f"{EASY} --burst 9,5,2", 2, "does not fit"),
        (ONE, f"{EASY} --warmup 1m", 2, "leaves nothing"),
        (ONE, f"{EASY} --trace t.trace", 2, "does not go with --trace"),
        (ONE, f"{EASY} MAXX=3", 2, "did you mean MAX"),
        (ONE, f"{EASY} MIN=3", 1, "above MAX"),
        (ONE, f"{EASY} --queue wrok", 1, "did you mean work"),
        (ONE, f"{EASY} --start-time 9h", 1, "STARTWAIT"),
        (ONE, f"{EASY} --recommend", 2, "--wait"),
        (ONE, f"{BURST} --recommend --wait 1ms --max-servers 2", 1, "even 2 fixed servers"),
        (ONE, f"{EASY} --baseline app.ubb", 1, "not a report"),
        (ONE, f"{EASY} --save app.ubb", 2, "would overwrite"),
        (ONE, f"{EASY} --html no/page.html", 1, "cannot write"),
        ("work", f"{EASY} --recommend --wait 1s", 1, "no RQADDR"),
        ("work MIN=x", EASY, 1, "app.ubb:2:"),
    ],
)
def test_a_mistake_is_explained(servers, options, status, message):
    result = run(servers, options, status)
    assert message in result.stderr and not result.stdout


@pytest.mark.parametrize(
    "entries", ["a RQADDR=QA\na RQADDR=QB MIN=8", 'a CLOPT="-s X"\na MIN=8 CLOPT="-s Y"']
)
def test_a_trace_reaches_its_own_queue_when_entries_share_a_program(entries):
    queues = [{"name": "QA", "entries": ["a"], "services": ["X"], "start_time": 0}]
    write_trace(HEAD | {"queues": queues}, [1, "X", 2, None], [1, "X", 2, None])
    assert report(entries, "--trace t.trace")["wait"]["mean"] == pytest.approx(1)


def test_work_that_was_not_timed_gives_no_cost_per_work():
    found = report(ONE, "--rate 1 --even --time 'uniform 100ms 300ms' --timeout 200ms")
    assert found["server_seconds_per_work"] is None and "timed out while running" in found["notes"][0]
