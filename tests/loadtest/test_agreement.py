"""The simulator against theory, and against a real domain."""

import json
import math
import shutil
import statistics

import pytest
from support.site import REPOSITORY

from poolmgr.loadtest.model import read_model
from poolmgr.loadtest.scenario import Phase, Scenario, Service
from poolmgr.loadtest.simulator import simulate, tuned
from poolmgr.loadtest.times import parse_time

BURST = """
    services:
      WORK: {time: exponential 200ms}
    phases:
      - {duration: 10s, rate: 5}
      - {duration: 20s, rate: 60}
      - {duration: 30s, rate: 5}
"""


def erlang_c(servers, load):
    """The chance that a request waits."""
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
    scenario = Scenario("steady", (work,), (Phase(requests / rate, rate, rate),))
    model = tuned(read_model(str(tmp_path / "app.ubb"), scenario), {"MIN": servers, "MAX": servers})
    report = simulate(model, scenario)
    waiting, drain = erlang_c(servers, rate * 0.2), servers / 0.2 - rate
    mean, p99 = waiting / drain, math.log(waiting / 0.01) / drain
    print(
        f"\n{servers} servers: mean {report.wait.mean:.4f} ({mean:.4f}), p99 {report.wait.p99:.4f} ({p99:.4f})"
    )
    assert report.wait.mean == pytest.approx(mean, rel=tolerance)
    assert report.wait.p99 == pytest.approx(p99, rel=tolerance)
    assert report.server_seconds == pytest.approx(servers * scenario.duration, rel=0.001)


@pytest.mark.soak
@pytest.mark.parametrize("policy", ['CLOPT="-A -p 2,2:5,500ms"', 'CLOPT="-A -p 1,1:1,0"', "TARGETWAIT=250ms"])
def test_a_burst_agrees_with_a_real_run(site, policy):
    shutil.copy(REPOSITORY / "configs/scenarios/sleeper.py", site.folder)
    site.write("burst.yaml", BURST)
    site.boot(f"sleeper RQADDR=Q MIN=2 MAX=24 {policy}")
    output, errors = site.start("bench", "-s", "burst.yaml", "--json", "-q").communicate()
    assert not errors
    real = json.loads(output)
    starts = [float(event["message"].split()[-2]) for event in site.events("ready")[2:]]
    start_time = f"{statistics.mean(starts):.4f}"
    options = "-s", "burst.yaml", "--start-time", start_time, "--json"
    simulated = json.loads(site.run("simulate", "app.ubb", *options).stdout)
    print(f"\n{policy}, starts of {start_time} s")
    for report in (real, simulated):
        print(
            f"{report['command']}: {report['server_seconds']:.1f} server-seconds, {report['wait']['mean']:.4f} s"
        )
    assert simulated["requests"] == real["requests"]
    assert simulated["server_seconds"] == pytest.approx(real["server_seconds"], rel=0.15)
    assert simulated["wait"]["mean"] == pytest.approx(real["wait"]["mean"], rel=0.15)
