"""What an operator stops and restarts, and the room that pools make for each other."""

import pytest
from support.desk import Desk, refusal, settings

from poolmgr.core import booting, reloading, renewing, report, stopping
from poolmgr.core.selection import Selection


def srvids(desk, name="shop"):
    return sorted(server.srvid for server in desk.servers if server.pool.entry.name == name)


def stop(desk, **part):
    return desk.finish(stopping.stop_part(desk.domain, Selection(**part)))


def reload(desk, servers):
    return desk.finish(reloading.reload(desk.domain, settings(servers), lambda _: None))


def test_a_stopped_server_that_a_lower_min_drops_costs_no_other():
    desk = Desk("shop RQADDR=Q MIN=2")
    stop(desk, srvid=2)
    assert "an operator has stopped SRVID 2" in report.why(desk.domain, "Q", desk.now)[0]["reasons"][0]
    reload(desk, "shop RQADDR=Q MIN=1")
    assert srvids(desk) == [1]


def test_stopping_a_server_that_is_not_running_changes_nothing():
    desk = Desk('shop RQADDR=Q MIN=2 MAX=4 CLOPT="-p 1,1:5,1"')
    assert stop(desk, srvid=4) == []
    desk.wait(60)
    assert srvids(desk) == [1, 2]


def test_a_server_outside_its_entrys_own_srvids_stops_and_starts_like_any_other():
    desk = Desk("shop RQADDR=Q MIN=2\nweb")
    reload(desk, "shop RQADDR=Q MIN=4\nweb")
    assert (srvids(desk), srvids(desk, "web")) == ([1, 2, 4, 6], [3])
    stop(desk, srvid=6)
    desk.wait(60)
    assert srvids(desk) == [1, 2, 4]
    desk.finish(booting.boot_part(desk.domain, Selection("shop")))
    assert srvids(desk) == [1, 2, 4, 6]


def test_a_failed_reload_keeps_an_entry_that_was_stopped():
    desk = Desk("shop RQADDR=Q")
    stop(desk, name="shop")
    desk.start_fails = lambda server: server.pool.entry.name == "bad"
    assert "bad" in refusal(reload(desk, "bad RQADDR=Q"))
    assert desk.finish(booting.boot_part(desk.domain, Selection("shop"))) == ["started shop APP/1"]


def test_a_restart_with_no_server_serving_still_proves_the_code():
    desk = Desk('shop RQADDR=Q MIN=0 MAX=2 CLOPT="-p 1,1:0,0"')
    desk.start_fails = lambda _: True
    desk.call()
    desk.wait(1)
    assert "while starting" in refusal(desk.finish(renewing.restart(desk.domain, "shop")))


def test_a_shutdown_does_not_wait_for_a_program_that_is_only_being_tried():
    desk = Desk('shop RQADDR=Q MIN=0 MAX=2 CLOPT="-p"')
    desk.start_takes = lambda: 100
    desk.begin(renewing.restart(desk.domain, "shop"))
    desk.finish(stopping.shutdown(desk.domain))
    assert desk.now < 1


@pytest.mark.parametrize("least", [0, 1])
def test_a_pool_with_no_server_gets_one_under_maxservers(least):
    pools = f'a RQADDR=A MIN={least} MAX=2 CLOPT="-s A -p 1,600:1,1"\nb RQADDR=B MIN=0 MAX=2 CLOPT="-s B -p"'
    desk = Desk(pools, "MAXSERVERS 1")
    desk.call("A")
    desk.wait(1)
    call = desk.call("B")
    desk.wait(5)
    assert bool(call.endings) == (least == 0)  # a MIN is never given up, but a shutdown must still end
    desk.finish(stopping.shutdown(desk.domain))
    assert call.verdict == "ok"


def test_names_that_no_program_offers_are_pointed_out():
    desk = Desk('shop CLOPT="-s ECHO"', services="ECOH RETRIES=2\nECHO")
    assert report.warnings(desk.domain) == [
        "*SERVICES lists ECOH, which no server offers; did you mean ECHO?"
    ]
