"""The white paper's story, with its own numbers."""

import math

import pytest
from support.fake_shell import FakeShell

PAPER = 'shop RQADDR=Q MIN=2 MAX=10 CLOPT="-A -p 2,60:5,10"'
FOREVER = math.inf


def reasons(shell):
    return "; ".join(shell.domain.why("Q", shell.now)[0]["reasons"])


def test_depth_equal_to_high_water_spawns_nothing():
    shell = FakeShell(PAPER)
    shell.calls(2 + 5, takes=FOREVER)
    shell.wait(3600)
    assert shell.size() == 2
    assert "depth 5 is neither above high water 5 nor below low water 2" in reasons(shell)


def test_highwater_reach_spawns_at_equality():
    shell = FakeShell(PAPER, "HIGHWATER REACH")
    shell.calls(2 + 5, takes=FOREVER)
    shell.wait(3600)
    assert shell.times("spawn") == [10]


def test_one_server_for_each_creation_lag_up_to_max_and_one_fewer_for_each_termination_lag():
    shell = FakeShell(PAPER)
    calls = shell.calls(30, takes=100)
    shell.wait(4)
    assert "one more server in 6.0 s" in reasons(shell)
    shell.wait(95)
    assert shell.times("spawn") == [10, 20, 30, 40, 50, 60, 70, 80]
    assert shell.messages("spawn")[0] == "Q 2 -> 3 servers: depth 28 has been above high water 5 for 10.0 s"
    assert "it is at MAX=10" in reasons(shell)
    shell.wait(3600)
    # The 29th request starts at 270 s, which leaves one waiting.
    assert shell.times("decay") == [270 + 60 * n for n in range(1, 9)]
    assert shell.size() == 2 and "at MIN=2" in reasons(shell)
    assert [call.verdict for call in calls] == ["ok"] * 30


def test_a_dip_restarts_the_creation_clock():
    shell = FakeShell(PAPER)
    calls = shell.calls(2 + 6, takes=FOREVER)
    shell.wait(9)
    shell.cancel(calls[-1])
    shell.call(takes=FOREVER)
    shell.wait(100)
    assert shell.times("spawn") == [19]


def test_depth_at_low_water_restarts_the_termination_clock():
    shell = FakeShell('shop RQADDR=Q MIN=1 MAX=2 CLOPT="-p 2,60:5,10"')
    shell.calls(7, takes=11)
    shell.wait(60)
    shell.calls(2 + 2, takes=1)
    shell.wait(600)
    assert shell.times("decay") == [121]


def test_load_is_the_sum_of_the_waiting_services_load():
    shell = FakeShell(
        'shop RQADDR=Q MAX=9 CLOPT="-s LIGHT,HEAVY -p L400,30:1000,10"', services="HEAVY LOAD=600"
    )
    shell.calls(1 + 20, service="LIGHT", takes=FOREVER)
    shell.wait(100)
    assert shell.size() == 1
    shell.call("HEAVY", takes=FOREVER)
    shell.wait(10)
    assert shell.messages("spawn") == [
        "Q 1 -> 2 servers: load 1600 has been above high water 1000 for 10.0 s"
    ]


def test_lags_may_be_fractional():
    shell = FakeShell('shop RQADDR=Q MAX=3 CLOPT="-p 1,0.25:0,0.5"')
    shell.calls(3, takes=2)
    shell.wait(10)
    assert (shell.times("spawn"), shell.times("decay")) == ([0.5, 1], [2, 2.5])


@pytest.mark.parametrize(("high", "spawns"), [(0, 3), (1, 2), (3, 0)])
def test_with_no_creation_lag_each_starting_server_stands_for_a_request(high, spawns):
    shell = FakeShell(f'shop RQADDR=Q MAX=20 CLOPT="-p 1,60:{high},0"', start_takes=lambda: 10)
    shell.calls(1 + 3, takes=FOREVER)
    shell.wait(50)
    assert shell.times("spawn") == [0] * spawns


def test_a_low_water_of_0_never_decays():
    shell = FakeShell('shop RQADDR=Q MAX=2 CLOPT="-p 0,1:0,0"')
    shell.calls(2, takes=1)
    shell.wait(3600)
    assert shell.size() == 2


def test_the_last_servers_clock_starts_when_its_request_ends():
    shell = FakeShell('shop RQADDR=Q MIN=0 MAX=3 CLOPT="-p 2,60:5,10"')
    assert shell.size() == 0
    call = shell.call(takes=300)
    shell.wait(3600)
    assert (shell.times("spawn"), shell.times("decay"), call.verdict) == ([0], [360], "ok")


def test_decay_takes_the_longest_idle_server_and_waits_for_one():
    shell = FakeShell('shop RQADDR=Q MAX=4 CLOPT="-p 1,60:0,0"')
    for takes in (1000, 90, 80, 1000):
        shell.call(takes=takes)
    shell.wait(79)
    assert "none is idle" in reasons(shell)
    shell.wait(2)
    assert [server.srvid for server in shell.servers] == [1, 2, 4]
    shell.wait(500)
    assert shell.times("decay") == [80, 140]


def test_a_trickle_stays_on_one_server_so_that_the_rest_decay():
    shell = FakeShell('shop RQADDR=Q MAX=5 CLOPT="-p 1,10:0,0"')
    shell.calls(5, takes=1)
    shell.wait(2)
    trickle = [(shell.call(takes=0.1), shell.wait(1))[0] for _ in range(60)]
    assert len({call.starts[0][1] for call in trickle}) == shell.size() == 1


def test_a_pool_with_min_0_is_given_a_place_under_maxservers():
    shell = FakeShell(
        'a RQADDR=A MAX=9 CLOPT="-s A -p 1,60:0,0"\nb RQADDR=Q MIN=0 MAX=2 CLOPT="-p 1,60:0,0"',
        "MAXSERVERS 3",
    )
    shell.calls(1000, service="A", takes=5)
    shell.wait(1)
    call = shell.call()
    shell.wait(5)
    assert call.verdict == "ok" and len(shell.servers) == 3


def test_a_shortage_pauses_spawning_and_is_the_reason():
    shell = FakeShell(PAPER)
    shell.short_of = "memory is short"
    shell.calls(30, takes=FOREVER)
    shell.wait(50)
    assert (
        shell.size() == 2 and "but memory is short" in reasons(shell) and len(shell.times("spawn_held")) == 1
    )
    shell.short_of = None
    shell.wait(1)
    assert shell.size() == 3
