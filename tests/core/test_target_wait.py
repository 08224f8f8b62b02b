"""The TARGETWAIT policy. tests/loadtest holds it to its published figures."""

import heapq
import random

import pytest
from support.fake_shell import FakeShell, settings

from poolmgr.core.scaling.target_wait.demand import servers_for
from poolmgr.core.values import Refused

POOL = "shop RQADDR=Q MIN=2 MAX=50 TARGETWAIT=250ms"


def pool(entry=POOL, start=0.01):
    return FakeShell(entry, start_takes=lambda: start)


def load(shell, rate, seconds, takes=0.2, seed=1, **terms):
    """Random arrivals, with exponential service times. Returns the calls, and the pool's size at each."""
    chance, until, calls, sizes = random.Random(seed), shell.now + seconds, [], []
    while shell.now < until:
        shell.wait(chance.expovariate(rate))
        calls.append(shell.call(takes=takes if callable(takes) else chance.expovariate(1 / takes), **terms))
        sizes.append(shell.size())
    return calls, sizes


def late(calls):
    return sum(not call.starts or call.starts[0][0] - call.made_at > 0.25 for call in calls) / len(calls)


def why(shell):
    return shell.domain.why("Q", shell.now)[0]


def shared_by(shell, places, seconds):
    """The time that a request takes if it must first get one of so many locks, or cores."""
    free = [0.0] * places

    def takes():
        done = max(shell.now, free[0]) + seconds()
        heapq.heapreplace(free, done)
        return done - shell.now

    return takes


@pytest.mark.parametrize(("share", "servers"), [(0.2, 7), (0.01, 9), (0.004, 10), (0.0005, 11)])
def test_sizes_follow_erlang_c(share, servers):
    # From tables, for 6 erlangs: 7, 8, 9 and 10 servers queue 61%, 36%, 20% and 10% of arrivals.
    assert servers_for(6, 0.2, 0.25, share) == servers


def test_a_request_behind_long_ones_gets_a_server_in_time_with_no_new_traffic():
    shell = pool()
    shell.calls(2, takes=60)
    quick = shell.call()
    shell.wait(1)
    assert 0.2 < quick.ended_at - quick.made_at <= 0.25 and len(shell.times("spawn")) == 1
    assert "a request has waited 227ms of TARGETWAIT=250ms" in shell.messages("spawn")[0]


def test_water_marks_leave_that_request_waiting_and_say_why():
    shell = pool('shop RQADDR=Q MIN=2 MAX=50 CLOPT="-p 2,60:5,10"')
    shell.calls(2, takes=60)
    quick = shell.call()
    shell.wait(30)
    assert not quick.starts and "has waited 30 s, but -p sees only depth" in why(shell)["reasons"][-1]


def test_a_request_that_will_be_served_in_time_spawns_nothing():
    shell = pool()
    shell.calls(6, takes=0.1)
    shell.wait(10)
    assert not shell.times("spawn")


def test_servers_that_are_starting_are_counted():
    shell = pool(start=5)
    shell.calls(5, takes=3600)
    shell.wait(60)
    assert len(shell.times("spawn")) <= 5 and why(shell)["start_time"] == 5 and why(shell)["depth"] == 0


def test_a_steady_load_settles_and_reversals_are_reported():
    shell = pool()
    load(shell, 30, 20)
    calls, sizes = load(shell, 30, 200)
    assert late(calls) < 0.01 and sorted(sizes)[len(sizes) // 100] >= 8 and sum(sizes) / len(sizes) < 11
    assert 0 < why(shell)["reversals"] <= 12


def test_a_regular_load_that_needs_six_servers_holds_still():
    def run(count):
        for _ in range(count):
            shell.call(takes=0.2)
            shell.wait(1 / 29)
        return why(shell)["spawns"], why(shell)["decays"]

    shell = pool()
    assert run(1000) == run(3000) and 6 <= shell.size() <= 10


def test_the_size_is_in_proportion_to_demand_and_returns_to_min():
    shell = pool(POOL.replace("MIN=2", "MIN=1"))
    _, sizes = load(shell, 4.5, 120)  # one server would have about one request waiting
    assert max(sizes) <= 8
    shell.wait(30)
    assert shell.size() == 1 and shell.domain.advance(shell.now) > shell.now + 30


def test_min_0_starts_at_once_and_ends_with_none():
    shell = pool(POOL.replace("MIN=2", "MIN=0"))
    call = shell.call(takes=1)
    shell.wait(15)
    assert (round(call.ended_at - call.made_at, 3), shell.size()) == (1.01, 0)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("places", [1, 4])
def test_growth_stops_when_it_brings_no_throughput(places, seed):
    shell, chance = pool(POOL.replace("MAX=50", "MAX=500")), random.Random(seed)
    takes = shared_by(shell, places, lambda: chance.uniform(0.04, 0.06))
    load(shell, 40 * places, 50, takes, seed)
    (size,) = set(load(shell, 40 * places, 70, takes, seed)[1])
    assert places <= size <= 20 * places
    assert "not growing or shrinking: more servers bring no more throughput" in why(shell)["reasons"][0]
    assert "no more throughput" in shell.messages("spawn_held")[0]


def test_growth_resumes_when_the_work_changes():
    shell = pool()
    locked = shared_by(shell, 1, lambda: 0.05)
    shell.calls(1500, takes=locked)
    shell.calls(50, takes=3600)
    shell.wait(60)
    assert shell.size() <= 20
    shell.wait(90)
    assert shell.size() == 50


def test_hour_long_requests_grow_the_pool():
    shell = pool()
    load(shell, 5, 10, 0.01)
    calls = shell.calls(40, takes=3600)
    shell.wait(2)
    assert all(call.starts for call in calls) and shell.size() == 40


def test_growth_stops_at_the_memory_budget():
    shell = pool()
    shell.short_of = "the host has 1M of memory left"
    shell.calls(10, takes=60)
    shell.wait(5)
    assert shell.size() == 2 and "1M of memory left" in why(shell)["reasons"][0]


def test_why_names_a_min_that_would_have_met_a_burst_despite_slow_starts():
    def burst(entry):
        shell = pool(entry, start=5)
        load(shell, 5, 60)
        return shell, load(shell, 60, 60)[0]

    shell, calls = burst(POOL)
    least = why(shell)["reasons"][-1].split("; ")[1].removesuffix(" would have met it")
    assert late(calls) > 0.05 and late(burst(POOL.replace("MIN=2", least))[1]) < 0.01
    assert int(least.removeprefix("MIN=")) < 20


def test_set_and_reload_switch_between_the_policies():
    def reload(entry):
        shell.finish(shell.domain.reload(settings(entry)))

    def policy():
        return why(shell)["spawn"] and why(shell)["spawn"]["high"], why(shell)["target_wait"]

    shell = pool()
    shell.tune("Q", {"HIGH": 7})
    assert policy() == (7, None)
    assert "Q: TARGETWAIT unset -> 2" in shell.tune("Q", {"TARGETWAIT": 2})
    assert policy() == (None, 2)
    with pytest.raises(Refused, match="one or the other"):
        shell.tune("Q", {"TARGETWAIT": 2, "LOW": 1})
    reload(POOL.replace("TARGETWAIT=250ms", 'CLOPT="-p 1,1:3,1"'))
    assert policy() == (3, None)
    reload(POOL)
    shell.tune("Q", {"HIGH": 7})
    reload(POOL.replace("250ms", "300ms"))
    assert policy() == (None, 0.3)


@pytest.mark.parametrize(
    ("terms", "rate", "takes", "timeout"),
    [("250ms MAXQUEUE=10", 300, 0.02, 60), ("2s", 30, 0.2, 1), ("2m", 30, 0.2, None)],
)
def test_it_grows_for_requests_that_would_be_refused_or_expire_before_the_target(terms, rate, takes, timeout):
    shell = pool(POOL.replace("250ms", terms))
    calls, _ = load(shell, rate, 3000 / rate, takes, timeout=timeout)
    shell.wait(200)
    assert sum(call.verdict != "ok" for call in calls) < 0.05 * len(calls)


def test_servers_that_keep_crashing_do_not_stop_growth():
    shell = pool(POOL.replace("MAX=50", "MAX=200"), start=5)
    for turn in range(15):
        load(shell, 300, 3, seed=turn)
        shell.crash(next(server for server in shell.servers if server.state in ("busy", "idle")))
    assert shell.size() > 60 and why(shell)["depth"] < 100


def test_it_keeps_up_when_quick_requests_turn_slow():
    shell = pool()
    load(shell, 30, 60, 0.01)
    calls, _ = load(shell, 30, 60, 1)
    shell.wait(10)
    assert late(calls) < 0.06


def test_a_deep_backlog_of_long_requests_is_sized_without_counting_to_millions():
    shell = pool()
    shell.call(takes=0.01)
    shell.calls(50, takes=3600)
    shell.wait(1800)
    shell.calls(5000, takes=3600)
    shell.wait(2)
    assert shell.size() == 50 and shell.parts.registry.queues["Q"].lifecycle.policy._needed < 1200


def test_a_new_supervisor_remembers_the_start_time():
    shell = pool(start=5)
    shell.replace_supervisor()
    assert why(shell)["start_time"] == 5


def test_a_pool_that_reaches_max_behind_a_lock_says_so_and_advises_no_larger_min():
    shell = pool(POOL.replace("MIN=2 MAX=50", "MIN=15 MAX=40"), start=0.3)
    shell.calls(1000, takes=shared_by(shell, 1, lambda: 0.02))
    shell.wait(15)
    (reason,) = why(shell)["reasons"]
    assert "no more throughput" in reason


def test_the_min_advised_is_no_more_than_the_requests_that_there_were():
    shell = pool(POOL.replace("MIN=2", "MIN=1"), start=1)
    shell.calls(6, takes=25)
    shell.wait(30)
    assert why(shell)["reasons"][-1].endswith("MIN=6 would have met it")


def test_a_run_of_decays_takes_one_line_of_history():
    shell = pool()
    shell.calls(30, takes=10)
    shell.wait(120)
    assert shell.size() == 2 and len(why(shell)["history"]) < 15 < len(shell.times("decay"))
