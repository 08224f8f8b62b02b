"""Compares the simulator with queueing theory, and with a real domain."""

import json
import math
import shutil
import statistics

import pytest
from support.domains import REPOSITORY

from poolmgr.loadtest.loads.scenario import LoadPhase, Scenario, Service
from poolmgr.loadtest.loads.service_times import parse_time
from poolmgr.loadtest.simulation.model import read_model
from poolmgr.loadtest.simulation.simulator import simulate, tuned

BURST = """
    services:
      WORK: {time: exponential 200ms}
    phases:
      - {duration: 10s, rate: 5}
      - {duration: 20s, rate: 60}
      - {duration: 30s, rate: 5}
"""

SLOTS = """
    import asyncio, time, poolmgr

    @poolmgr.service
    def THREADS(seconds):
        time.sleep(seconds)

    @poolmgr.service
    async def TASKS(seconds):
        await asyncio.sleep(seconds)

    @poolmgr.service(batch=8, wait=0.02)
    def BATCH(times):
        time.sleep(times[0])
        return times
"""


def erlang_c(servers, load):
    """Return the probability that a request has to wait."""
    top = load**servers / math.factorial(servers) * servers / (servers - load)
    return top / (top + sum(load**count / math.factorial(count) for count in range(servers)))


@pytest.mark.parametrize(
    ("servers", "rate", "requests", "tolerance"),
    [
        (3, 8, 60_000, 0.1),
        pytest.param(1, 2.5, 1_000_000, 0.03, marks=pytest.mark.soak),
        pytest.param(8, 30, 1_000_000, 0.05, marks=pytest.mark.soak),
    ],
)
def test_a_fixed_pool_agrees_with_erlang_c(tmp_path, servers, rate, requests, tolerance):
    (tmp_path / "app.ubb").write_text("*SERVERS\nwork RQADDR=Q MIN=1 MAX=1\n")
    work = Service("WORK", time=parse_time("exponential 200ms"))
    scenario = Scenario("steady", (work,), (LoadPhase(requests / rate, rate, rate),))
    model = tuned(read_model(str(tmp_path / "app.ubb"), scenario), {"MIN": servers, "MAX": servers})
    report = simulate(model, scenario)
    waiting, drain = erlang_c(servers, rate * 0.2), servers / 0.2 - rate
    mean, p99 = waiting / drain, math.log(waiting / 0.01) / drain
    print(f"\n{servers}: mean {report.wait.mean:.4f} ({mean:.4f}), p99 {report.wait.p99:.4f} ({p99:.4f})")
    assert report.wait.mean == pytest.approx(mean, rel=tolerance)
    assert report.wait.p99 == pytest.approx(p99, rel=tolerance)
    assert report.server_seconds == pytest.approx(servers * scenario.duration, rel=0.001)


def real_and_simulated(site, policy, seed):
    site.boot(f"sleeper RQADDR=Q MIN=2 MAX=24 {policy}")
    booted = len(site.events("ready"))
    options = "--scenario", "burst.yaml", "--seed", seed, "--json", "--quiet"
    output, errors = site.start("bench", *options).communicate()
    assert not errors
    site.run("shutdown")
    start = statistics.mean(float(event["message"].split()[-2]) for event in site.events("ready")[booted:])
    simulated = site.run("simulate", "app.ubb", "--start-time", f"{start:.4f}", *options).stdout
    reports = json.loads(output), json.loads(simulated)
    figures = (
        f"{each['server_seconds']:.1f} server-seconds, wait {each['wait']['mean']:.4f}" for each in reports
    )
    print(f"\n{policy}, seed {seed}, start {start:.4f}: real {', simulated '.join(figures)}")
    return reports


@pytest.mark.soak
@pytest.mark.timeout(400)
@pytest.mark.parametrize(
    ("policy", "seeds"),
    [
        ('CLOPT="-A -p 2,2:5,500ms"', [1]),
        ('CLOPT="-A -p 1,1:1,0"', [1]),
        ("TARGETWAIT=250ms", [1, 2, 3]),  # one spawn sooner or later can move a run's mean wait by a third
    ],
)
def test_a_burst_agrees_with_a_real_run(site, policy, seeds):
    shutil.copy(REPOSITORY / "configs/scenarios/sleeper.py", site.folder)
    site.write("burst.yaml", BURST)
    runs = zip(*(real_and_simulated(site, policy, seed) for seed in seeds), strict=True)
    real, simulated = (
        [statistics.mean(column) for column in zip(*map(figures_of, reports), strict=True)]
        for reports in runs
    )
    assert simulated[0] == real[0]
    # Under the eager -p the mean wait is about 2 ms, and uneven starts put it out by more than 15%.
    assert simulated[1:] == pytest.approx(real[1:], rel=0.15, abs=0.001)


@pytest.mark.soak
@pytest.mark.parametrize(
    ("service", "keywords", "rate", "time"),
    [
        ("THREADS", "MAXDISPATCHTHREADS=8", 36, "exponential 200ms"),
        ("TASKS", "MAX=6 CONCURRENCY=20 TARGETWAIT=250ms PRELOAD=Y", 100, "exponential 500ms"),
        ("BATCH", "", 60, "100ms"),
    ],
)
def test_slots_and_batches_agree_with_a_real_run(site, service, keywords, rate, time):
    site.write("slots.py", SLOTS)
    site.boot(f'slots RQADDR=Q MIN=1 {keywords} CLOPT="-s {service}"')
    options = "--rate", rate, "--time", time, "--json", "--quiet"
    real = json.loads(site.run("bench", service, *options).stdout)
    known = ["--start-time", f"{site.queue()['start_time']:.4f}"]
    known += ["--batch", 8, "--batch-wait", "20ms"] if service == "BATCH" else []
    simulated = json.loads(site.run("simulate", "app.ubb", "--service", service, *options, *known).stdout)
    print(f"\n{service}: real {figures_of(real)}, simulated {figures_of(simulated)}")
    assert figures_of(simulated) == pytest.approx(figures_of(real), rel=0.15)


def figures_of(report):
    return report["requests"], report["server_seconds"], report["wait"]["mean"]
