"""The waits and costs that TARGETWAIT=250ms must meet in the simulator."""

import pytest
from support.domains import REPOSITORY

from poolmgr.loadtest.loads.scenario_file import read_scenario
from poolmgr.loadtest.simulation.model import read_model
from poolmgr.loadtest.simulation.simulator import simulate, tuned

FOLDER = REPOSITORY / "configs/scenarios"


def run(load, start_time=0.01, **values):
    scenario = read_scenario(str(FOLDER / f"{load}.yaml"))
    model = read_model(str(FOLDER / "app.ubb"), scenario, start_time=start_time)
    return simulate(tuned(model, values) if values else model, scenario, range(1, 6))


def test_a_burst_is_met_cheaply_and_with_few_spawns():
    report, eager = run("burst"), run("burst", LOW=1, TERMINATE=1, HIGH=1, CREATE=0)
    assert report.wait.p99 <= 0.25 and report.server_seconds_per_work <= 1.95
    assert report.spawns <= eager.spawns / 5


@pytest.mark.parametrize(("start_time", "spawns"), [(0.01, 40), (5, 50)])
def test_a_steady_load_is_met_steadily(start_time, spawns):
    report = run("steady", start_time)
    assert report.wait.p99 <= 0.25 and report.server_seconds_per_work <= 1.75 and report.spawns <= spawns
