"""What an operator stops and restarts, and the room that pools make for each other."""

import pytest
from support.fake_shell import FakeShell, refusal, settings

from poolmgr.core import status
from poolmgr.core.values import Selection


def srvids(shell, name="shop"):
    return sorted(server.srvid for server in shell.servers if server.entry.name == name)


def stop(shell, **part):
    return shell.finish(shell.domain.stop_part(Selection(**part)))["changes"]


def reload(shell, servers):
    return shell.finish(shell.domain.reload(settings(servers)))


def test_a_stopped_server_that_a_lower_min_drops_costs_no_other():
    shell = FakeShell("shop RQADDR=Q MIN=2")
    stop(shell, srvid=2)
    assert "an operator has stopped SRVID 2" in shell.domain.why("Q", shell.now)[0]["reasons"][0]
    reload(shell, "shop RQADDR=Q MIN=1")
    assert srvids(shell) == [1]


def test_stopping_a_server_that_is_not_running_changes_nothing():
    shell = FakeShell('shop RQADDR=Q MIN=2 MAX=4 CLOPT="-p 1,1:5,1"')
    assert stop(shell, srvid=4) == []
    shell.wait(60)
    assert srvids(shell) == [1, 2]


def test_a_server_outside_its_entrys_own_srvids_stops_and_starts_like_any_other():
    shell = FakeShell("shop RQADDR=Q MIN=2\nweb")
    reload(shell, "shop RQADDR=Q MIN=4\nweb")
    assert (srvids(shell), srvids(shell, "web")) == ([1, 2, 4, 6], [3])
    stop(shell, srvid=6)
    shell.wait(60)
    assert srvids(shell) == [1, 2, 4]
    shell.finish(shell.domain.boot_part(Selection("shop")))
    assert srvids(shell) == [1, 2, 4, 6]


def test_a_failed_reload_keeps_an_entry_that_was_stopped():
    shell = FakeShell("shop RQADDR=Q")
    stop(shell, name="shop")
    shell.start_fails = lambda server: server.entry.name == "bad"
    assert "bad" in refusal(reload(shell, "bad RQADDR=Q"))
    assert shell.finish(shell.domain.boot_part(Selection("shop"))) == ["started shop APP/1"]


def test_a_restart_with_no_server_serving_still_proves_the_code():
    shell = FakeShell('shop RQADDR=Q MIN=0 MAX=2 CLOPT="-p 1,1:0,0"')
    shell.start_fails = lambda _: True
    shell.call()
    shell.wait(1)
    assert "while starting" in refusal(shell.finish(shell.domain.restart("shop")))


def test_a_shutdown_does_not_wait_for_a_program_that_is_only_being_tried():
    shell = FakeShell('shop RQADDR=Q MIN=0 MAX=2 CLOPT="-p"')
    shell.start_takes = lambda: 100
    shell.begin(shell.domain.restart("shop"))
    shell.finish(shell.domain.shutdown())
    assert shell.now < 1


@pytest.mark.parametrize("least", [0, 1])
def test_a_pool_with_no_server_gets_one_under_maxservers(least):
    pools = f'a RQADDR=A MIN={least} MAX=2 CLOPT="-s A -p 1,600:1,1"\nb RQADDR=B MIN=0 MAX=2 CLOPT="-s B -p"'
    shell = FakeShell(pools, "MAXSERVERS 1")
    shell.call("A")
    shell.wait(1)
    call = shell.call("B")
    shell.wait(5)
    assert bool(call.endings) == (least == 0)  # a MIN is never given up, but a shutdown must still end
    shell.finish(shell.domain.shutdown())
    assert call.verdict == "ok"


def test_names_that_no_program_offers_are_pointed_out():
    shell = FakeShell('shop CLOPT="-s ECHO"', services="ECOH RETRIES=2\nECHO")
    assert status.warnings(shell.parts) == [
        "*SERVICES lists ECOH, which no server offers; did you mean ECHO?"
    ]


def test_a_restart_checks_every_name_first_and_without_names_skips_what_is_stopped():
    shell = FakeShell("shop RQADDR=Q\nweb\nmail SEQUENCE=1")
    stop(shell, name="web")
    before = list(shell.servers)
    assert "web is stopped" in refusal(shell.finish(shell.domain.restart("shop", "web")))
    assert list(shell.servers) == before
    assert shell.finish(shell.domain.restart("shop", "Q")) == ["restarted shop APP/1"]
    assert shell.finish(shell.domain.restart()) == ["restarted mail APP/3", "restarted shop APP/1"]


def test_a_restarts_wait_ends_long_requests_and_gives_later_ones_as_long():
    shell = FakeShell("shop RQADDR=Q MIN=2")
    shell.start_takes = lambda: 5
    endless = shell.call(takes=1000)
    shell.begin(shell.domain.restart("shop", wait=2))
    shell.wait(4.5)
    late = shell.call(takes=1.5)
    shell.wait(10)
    assert (endless.verdict, late.verdict) == (("TPESYSTEM", "unknown"), "ok")
    assert not shell.parts.operations


@pytest.mark.parametrize("edited", ['shop RQADDR=Q CLOPT="-A -- new"', 'web CLOPT="-s OTHER"'])
def test_a_reloads_wait_ends_a_request_of_a_changed_or_removed_entry(edited):
    shell = FakeShell("shop RQADDR=Q")
    endless = shell.call(takes=1000)
    shell.require(shell.domain.reload(settings(edited), wait=1))
    assert endless.verdict == ("TPESYSTEM", "unknown")
    assert shell.now < 2
