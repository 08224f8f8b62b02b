"""The white paper's story, with its own numbers."""

import math

import pytest
from support.desk import Desk

from poolmgr.core import report

PAPER = 'shop RQADDR=Q MIN=2 MAX=10 CLOPT="-A -p 2,60:5,10"'
FOREVER = math.inf


def reasons(desk):
    return "; ".join(report.why(desk.domain, "Q", desk.now)[0]["reasons"])


def test_depth_equal_to_high_water_spawns_nothing():
    desk = Desk(PAPER)
    desk.calls(2 + 5, takes=FOREVER)
    desk.wait(3600)
    assert desk.size() == 2
    assert "depth 5 is neither above high water 5 nor below low water 2" in reasons(desk)


def test_highwater_reach_spawns_at_equality():
    desk = Desk(PAPER, "HIGHWATER REACH")
    desk.calls(2 + 5, takes=FOREVER)
    desk.wait(3600)
    assert desk.times("spawn") == [10]


def test_one_server_for_each_creation_lag_up_to_max_and_one_fewer_for_each_termination_lag():
    desk = Desk(PAPER)
    calls = desk.calls(30, takes=100)
    desk.wait(4)
    assert "one more server in 6.0 s" in reasons(desk)
    desk.wait(95)
    assert desk.times("spawn") == [10, 20, 30, 40, 50, 60, 70, 80]
    assert desk.messages("spawn")[0] == "Q 2 -> 3 servers: depth 28 has been above high water 5 for 10.0 s"
    assert "it is at MAX=10" in reasons(desk)
    desk.wait(3600)
    # The 29th request starts at 270 s, which leaves one waiting.
    assert desk.times("decay") == [270 + 60 * n for n in range(1, 9)]
    assert desk.size() == 2 and "at MIN=2" in reasons(desk)
    assert [call.verdict for call in calls] == ["ok"] * 30


def test_a_dip_restarts_the_creation_clock():
    desk = Desk(PAPER)
    calls = desk.calls(2 + 6, takes=FOREVER)
    desk.wait(9)
    desk.cancel(calls[-1])
    desk.call(takes=FOREVER)
    desk.wait(100)
    assert desk.times("spawn") == [19]


def test_depth_at_low_water_restarts_the_termination_clock():
    desk = Desk('shop RQADDR=Q MIN=1 MAX=2 CLOPT="-p 2,60:5,10"')
    desk.calls(7, takes=11)
    desk.wait(60)
    desk.calls(2 + 2, takes=1)
    desk.wait(600)
    assert desk.times("decay") == [121]


def test_load_is_the_sum_of_the_waiting_services_load():
    desk = Desk('shop RQADDR=Q MAX=9 CLOPT="-s LIGHT,HEAVY -p L400,30:1000,10"', services="HEAVY LOAD=600")
    desk.calls(1 + 20, service="LIGHT", takes=FOREVER)
    desk.wait(100)
    assert desk.size() == 1
    desk.call("HEAVY", takes=FOREVER)
    desk.wait(10)
    assert desk.messages("spawn") == ["Q 1 -> 2 servers: load 1600 has been above high water 1000 for 10.0 s"]


def test_lags_may_be_fractional():
    desk = Desk('shop RQADDR=Q MAX=3 CLOPT="-p 1,0.25:0,0.5"')
    desk.calls(3, takes=2)
    desk.wait(10)
    assert (desk.times("spawn"), desk.times("decay")) == ([0.5, 1], [2, 2.5])


@pytest.mark.parametrize(("high", "spawns"), [(0, 3), (1, 2), (3, 0)])
def test_with_no_creation_lag_each_starting_server_stands_for_a_request(high, spawns):
    desk = Desk(f'shop RQADDR=Q MAX=20 CLOPT="-p 1,60:{high},0"', start_takes=lambda: 10)
    desk.calls(1 + 3, takes=FOREVER)
    desk.wait(50)
    assert desk.times("spawn") == [0] * spawns


def test_a_low_water_of_0_never_decays():
    desk = Desk('shop RQADDR=Q MAX=2 CLOPT="-p 0,1:0,0"')
    desk.calls(2, takes=1)
    desk.wait(3600)
    assert desk.size() == 2


def test_the_last_servers_clock_starts_when_its_request_ends():
    desk = Desk('shop RQADDR=Q MIN=0 MAX=3 CLOPT="-p 2,60:5,10"')
    assert desk.size() == 0
    call = desk.call(takes=300)
    desk.wait(3600)
    assert (desk.times("spawn"), desk.times("decay"), call.verdict) == ([0], [360], "ok")


def test_decay_takes_the_longest_idle_server_and_waits_for_one():
    desk = Desk('shop RQADDR=Q MAX=4 CLOPT="-p 1,60:0,0"')
    for takes in (1000, 90, 80, 1000):
        desk.call(takes=takes)
    desk.wait(79)
    assert "none is idle" in reasons(desk)
    desk.wait(2)
    assert [server.srvid for server in desk.servers] == [1, 2, 4]
    desk.wait(500)
    assert desk.times("decay") == [80, 140]


def test_a_trickle_stays_on_one_server_so_that_the_rest_decay():
    desk = Desk('shop RQADDR=Q MAX=5 CLOPT="-p 1,10:0,0"')
    desk.calls(5, takes=1)
    desk.wait(2)
    trickle = [(desk.call(takes=0.1), desk.wait(1))[0] for _ in range(60)]
    assert len({call.starts[0][1] for call in trickle}) == desk.size() == 1


def test_a_pool_with_min_0_is_given_a_place_under_maxservers():
    desk = Desk(
        'a RQADDR=A MAX=9 CLOPT="-s A -p 1,60:0,0"\nb RQADDR=Q MIN=0 MAX=2 CLOPT="-p 1,60:0,0"',
        "MAXSERVERS 3",
    )
    desk.calls(1000, service="A", takes=5)
    desk.wait(1)
    call = desk.call()
    desk.wait(5)
    assert call.verdict == "ok" and len(desk.servers) == 3


def test_a_shortage_pauses_spawning_and_is_the_reason():
    desk = Desk(PAPER)
    desk.short_of = "memory is short"
    desk.calls(30, takes=FOREVER)
    desk.wait(50)
    assert desk.size() == 2 and "but memory is short" in reasons(desk) and len(desk.times("spawn_held")) == 1
    desk.short_of = None
    desk.wait(1)
    assert desk.size() == 3
