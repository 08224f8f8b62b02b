"""How both policies count slots and micro-batches, and what `status` says of them."""

import json
import math
import random

import pytest
from support.fake_shell import FakeShell

from poolmgr.core.scaling.target_wait import demand

EAGER, TARGET = 'CLOPT="-p 1,2:0,0"', "TARGETWAIT=100ms"
both_policies = pytest.mark.parametrize("policy", [EAGER, TARGET])


def pool(keywords, start=0.01, **batches):
    return FakeShell(f"shop RQADDR=Q MIN=1 MAX=8 {keywords}", start_takes=lambda: start, batches=batches)


def load(shell, rate, seconds, takes):
    """Make calls at random times."""
    chance, until, calls = random.Random(1), shell.now + seconds, []
    while shell.now < until:
        shell.wait(chance.expovariate(rate))
        calls.append(shell.call(takes=takes))
    return calls


def why(shell):
    return shell.domain.why("Q", shell.now)[0]


def states(shell):
    return sorted(it["state"] for it in shell.domain.status(lambda server: 1, shell.now)["servers"])


@both_policies
@pytest.mark.parametrize("slots", ["CONCURRENCY=20", "MAXDISPATCHTHREADS=20"])
def test_a_starting_server_counts_for_all_its_slots(policy, slots):
    shell = pool(f"{slots} {policy}", start=0.5)
    calls = shell.calls(50, takes=60)
    shell.wait(30)
    assert all(call.starts for call in calls) and len(shell.times("spawn")) == 2 and shell.size() == 3
    assert (why(shell)["slots_used"], why(shell)["slots"]) == (50, 60)


@both_policies
def test_spare_servers_decay_though_none_is_idle_and_the_needed_ones_stay(policy):
    shell = pool(f"CONCURRENCY=40 {policy}")
    shell.calls(190, takes=1)
    shell.wait(1.2)
    assert shell.size() == 5
    spawns = len(shell.times("spawn"))
    calls = load(shell, 48, 30, takes=1)
    assert shell.size() == 2 and len(shell.times("spawn")) == spawns
    load(shell, 15, 20, takes=1)
    assert shell.size() == 1 and len(shell.times("spawn")) == spawns
    assert {call.verdict for call in calls} == {"ok"}


@both_policies
def test_callers_in_step_do_not_make_a_pool_flap(policy):
    shell = pool(f"CONCURRENCY=20 {policy}")
    for _ in range(20):
        shell.calls(30, takes=0.9)
        shell.wait(1)
    assert len(shell.times("spawn")) == 1 and not shell.times("decay")


@both_policies
def test_a_server_that_drains_keeps_its_streams_and_serves_again_if_it_is_needed(policy):
    shell = FakeShell(f"shop RQADDR=Q MIN=1 MAX=2 CONCURRENCY=10 {policy}")
    shell.calls(11, takes=1)
    shell.wait(1.5)
    streams = shell.calls(3, takes=100, items=1)
    shell.wait(20)
    assert (
        states(shell) == ["busy", "draining"] and "has drained; it has 1 running" in why(shell)["reasons"][-1]
    )
    burst = shell.calls(17, takes=5)
    assert all(call.starts for call in burst)
    shell.wait(3)
    assert states(shell) == ["busy", "busy"] and not shell.times("decay")
    shell.wait(70)
    assert shell.size() == 2 and not any(call.endings for call in streams)
    shell.wait(200)
    assert shell.size() == 1 and len(shell.times("spawn")) == 1


def test_a_large_pool_grows_without_mistaking_long_requests_for_no_gain():
    shell = FakeShell(f"shop RQADDR=Q MIN=1 MAX=40 CONCURRENCY=60 {TARGET}", start_takes=lambda: 0.01)
    calls = load(shell, 1200, 3, takes=1)
    assert not shell.messages("spawn_held") and 20 <= shell.size() <= 25
    assert all(call.starts and call.starts[0][0] - call.made_at < 0.15 for call in calls[-600:-200])


def test_a_large_load_is_sized_as_the_whole_recursion_would(monkeypatch):
    quick = demand.servers_for(20_000, 60, 0.1, 0.002)
    monkeypatch.setattr(demand, "_LARGE", math.inf)
    assert quick == demand.servers_for(20_000, 60, 0.1, 0.002) > 20_100


@pytest.mark.parametrize("policy", [EAGER, 'CLOPT="-p L1,2:1,0"', TARGET])
def test_a_batch_that_is_filling_causes_no_spawn(policy):
    shell = pool(policy, start=0.2, WORK=(32, 2.0))
    calls = load(shell, 10, 20, takes=0.5)
    shell.wait(3)
    assert {call.verdict for call in calls} == {"ok"} and not shell.times("spawn")
    assert not any("-p sees only depth" in reason for reason in why(shell)["reasons"])


@both_policies
def test_each_batch_that_could_start_gets_one_server(policy):
    shell = pool(policy, WORK=(10, 2.0))
    calls = shell.calls(34, takes=60)
    shell.wait(1.9)
    assert shell.size() == 3 and (why(shell)["slots_used"], why(shell)["depth"]) == (3, 4)
    shell.wait(0.3)
    assert shell.size() == 4 and all(call.starts for call in calls)


@both_policies
def test_a_batch_that_finds_its_slot_taken_by_another_service_gets_a_server(policy):
    shell = pool(
        f'CLOPT="-s WORK,OTHER {"-p 1,2:0,0" * (policy == EAGER)}" {TARGET * (policy == TARGET)}',
        WORK=(10, 1.0),
    )
    call = shell.call()
    shell.call("OTHER", takes=60)
    shell.wait(1.2)
    assert call.verdict == "ok" and len(shell.times("spawn")) == 1


def test_small_batches_that_keep_every_server_busy_do_not_keep_the_servers():
    shell = pool(TARGET, start=0.2, WORK=(32, 0.0))
    shell.calls(1500, takes=0.02)
    shell.wait(0.5)
    spawns = len(shell.times("spawn"))
    load(shell, 300, 10, takes=0.02)
    assert spawns > 2 and len(shell.times("spawn")) == spawns and shell.size() <= 2


def test_the_last_server_stays_for_a_batch_that_is_filling():
    shell = FakeShell('shop RQADDR=Q MIN=0 MAX=2 CLOPT="-p 1,1:5,10"', batches={"WORK": (8, 5.0)})
    call = shell.call()
    shell.wait(10)
    assert call.verdict == "ok" and len(shell.times("spawn")) == 1 and shell.size() == 0


def test_status_does_not_grow_with_the_running_requests():
    shell = FakeShell("shop RQADDR=Q CONCURRENCY=5000")
    shell.calls(1000, takes=60)
    status = shell.domain.status(lambda server: 1, shell.now)
    assert (status["servers"][0]["slots_used"], status["servers"][0]["slots"]) == (1000, 5000)
    assert len(json.dumps([status, shell.domain.tmadmin_view(lambda server: 1, shell.now)])) < 2500
