"""Scenarios: the file, and the requests that they make."""

import math
import statistics
from collections import Counter
from random import Random

import pytest
from support.domains import REPOSITORY

from poolmgr.errors import Error
from poolmgr.histogram import Histogram, fine_bounds
from poolmgr.loadtest.generator.payloads import Function, Lines
from poolmgr.loadtest.loads.scenario import bursts
from poolmgr.loadtest.loads.scenario_file import read_scenario
from poolmgr.loadtest.loads.service_times import parse_time

SERVICES = "services: {A: {time: exponential 1s}}\n"
PHASES = "phases: [{duration: 1s, rate: 1}]\n"


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "load.yaml").write_text(text)
        return read_scenario(str(tmp_path / "load.yaml"))

    return read


def drain(schedule, takes=None):
    arrivals = []
    while schedule.next_at != math.inf:
        arrivals.append(schedule.take())
        if takes:
            schedule.ended(arrivals[-1].caller, arrivals[-1].at + takes)
    return arrivals


def test_the_shipped_burst_is_the_one_that_options_describe():
    assert read_scenario(str(REPOSITORY / "configs/scenarios/burst.yaml")).phases == bursts(
        900, 5, 60, 60, 300
    )


def test_a_ramp_follows_its_line_and_a_pause_sends_nothing(read):
    phases = "[{duration: 4, rate: 0, to: 80}, {duration: 1, rate: 0}, {duration: 2, rate: 2400/m, to: 0}]"
    arrivals = drain(read(f"{SERVICES}arrivals: even\nphases: {phases}").schedule(1))
    assert Counter(int(arrival.at) for arrival in arrivals) == {0: 10, 1: 30, 2: 50, 3: 70, 5: 30, 6: 10}


def test_a_seed_gives_the_same_requests_however_they_are_shared(read):
    scenario = read(f"{SERVICES}phases: [{{duration: 10s, rate: 50}}]")
    whole = drain(scenario.schedule(7))
    assert sorted(each for part in range(3) for each in drain(scenario.schedule(7, part, 3))) == whole
    assert whole != drain(scenario.schedule(8))


def test_weights_and_the_mix_of_a_phase(read):
    phases = "[{duration: 1, rate: 4000}, {duration: 1, rate: 50, mix: {B: 1}}]"
    arrivals = drain(
        read(f"services: {{A: {{weight: 3}}, B: {{priority: 9}}}}\nphases: {phases}").schedule(1)
    )
    assert statistics.mean(each.service == "A" for each in arrivals if each.at < 1) == pytest.approx(
        0.75, 0.05
    )
    assert {(each.service, each.priority) for each in arrivals if each.at > 1} == {("B", 9)}


def test_callers_join_a_ramp_and_carry_on_into_the_next_phase(read):
    phases = "[{duration: 6, callers: 1, to: 3}, {duration: 6, callers: 2, think: 1s}]"
    arrivals = drain(read(f"{SERVICES}phases: {phases}").schedule(1), takes=1.75)
    turns = [[arrival.at for arrival in arrivals if arrival.caller == caller] for caller in range(3)]
    assert turns == [[0, 1.75, 3.5, 5.25, 8, 10.75], [2, 3.75, 5.5, 8.25, 11], [4, 5.75]]


@pytest.mark.parametrize(
    ("text", "median"),
    [
        ("200 ms", 0.2),
        ("Exponential 200ms", 0.2 * math.log(2)),
        ("uniform 100ms 0.3", 0.2),
        ("lognormal 200ms 1", 0.2 / math.exp(0.5)),
        ("pareto 200ms 3", 0.2 * 2 / 3 * 2 ** (1 / 3)),
    ],
)
def test_a_distribution_has_its_mean_and_median(text, median):
    draw, random = parse_time(text), Random(1)
    times = [draw(random) for _ in range(20_000)]
    assert (statistics.fmean(times), statistics.median(times)) == pytest.approx((0.2, median), rel=0.03)


def test_scalars_stay_text(read):
    scenario = read(f"services: {{no: {{data: 17:00}}, 08: {{json: '[1]'}}}}\nseed: 08\n{PHASES}")
    sent = {service.name: service.payloads.open()(0, None) for service in scenario.services}
    assert (sent, scenario.seed) == ({"no": "17:00", "08": [1]}, 8)


@pytest.mark.parametrize(
    ("written", "sent"),
    [
        ("data: ", ""),
        ("data: null", "null"),
        ("json: null", None),
        ('data: "\\0"', "\0"),
        ("data: !x y", "y"),
    ],
)
def test_a_payload_may_be_empty_or_hold_any_character(read, written, sent):
    service, _ = read(f"services:\n  A:\n    {written}\n  B: ''\n{PHASES}").services
    assert service.payloads.open()(0, None) == sent


def test_a_scenario_may_merge_an_anchor(read):
    scenario = read(f"{SERVICES}phases: [&first {{duration: 2, rate: 1}}, {{<<: *first, rate: 5}}]")
    assert [(phase.duration, phase.first) for phase in scenario.phases] == [(2, 1), (2, 5)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "load.yaml: error: the file is empty"),
        ("- 1", r":1:\d+: error: the file is not made of"),
        ("a:\n\tb: 1", r":2:\d+: error: (?s:.*)not tabs"),
        ("a: \x07", r":1:\d+: error: YAML allows no control"),
        pytest.param("[" * 600, "nested too deeply", id="deep"),
        pytest.param("#" * 2**21, "larger than 1 MB", id="large"),
        ("services: {A: {data: Jos\ufffd}}\n" + PHASES, "not UTF-8"),
        (SERVICES + "phases: []", "phases is empty"),
        (SERVICES + "phases: [1]", "is not made of"),
        (SERVICES, "needs `phases`"),
        (SERVICES + PHASES + "warmpu: 1", r":3:\d+: error: (?s:.*)did you mean warmup"),
        (SERVICES + PHASES + PHASES, r":3:\d+: error: phases is given twice"),
        (SERVICES + PHASES + "warmup: 1s", r":3:\d+: error: .*leaves nothing"),
        (SERVICES + PHASES + "repeat: 9999999", r":3:\d+: error: repeat: .*from 1 to"),
        (
            SERVICES + "phases:\n- duration: 17:00\n  rate: 1",
            r":3:\d+: error: duration: 17:00 is not a duration",
        ),
        (SERVICES + "phases: [{duration: 1, rate: .nan}]", r":2:\d+: error: rate: .nan is not a rate"),
        (SERVICES + "phases: [{duration: 1, rate: 1, callers: 1}]", "has both `rate` and `callers`"),
        (SERVICES + "phases: [{duration: 1, rate: 0}]", "sends nothing"),
        (SERVICES + "phases: [{duration: 1, rate: 1, mix: {Z: 1}}]", "mix has no key Z"),
        (SERVICES + "phases: &loop [*loop]", "an alias of itself"),
        (
            "services: {A: {time: exponentail 1s}}\n" + PHASES,
            r":1:\d+: error: time: (?s:.*)did you mean exponential",
        ),
        ("services: {A: {time: pareto 1s 1}}\n" + PHASES, "has no mean"),
        ("services: {A: {weight: 0}}\n" + PHASES, "every weight is 0"),
    ],
)
def test_a_bad_scenario_is_explained(read, text, message):
    with pytest.raises(Error, match=message):
        read(text)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\n", "is empty"),
        (b'1\n\n{"a":\n', ":3: .*is not JSON"),
        (b"1\n99999999999999999999999\n", ":2: .*64 bits"),
        ("1".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_payload_file_is_explained(tmp_path, content, message):
    (tmp_path / "data.jsonl").write_bytes(content)
    with pytest.raises(Error, match=message):
        Lines(str(tmp_path / "data.jsonl")).open()


def test_a_payload_function_is_named_exactly():
    with pytest.raises(ValueError, match="FUNCTION"):
        Function("make.py")


def test_a_percentile_is_never_low_and_at_most_half_a_percent_high():
    random, halves = Random(1), (Histogram(fine_bounds()), Histogram(fine_bounds()))
    values = sorted(random.lognormvariate(-4, 2) for _ in range(10_000))
    for index, value in enumerate(values):
        halves[index % 2].add(value)
    halves[0].merge(halves[1])
    for percent, rank in ((50, 5000), (99, 9900), (99.9, 9990), (100, 10_000)):
        assert 1 <= halves[0].percentile(percent) / values[rank - 1] <= 1.0051
