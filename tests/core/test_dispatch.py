import math

import pytest
from support.desk import Desk


def start_order(calls):
    return sorted(range(len(calls)), key=lambda index: calls[index].starts[0][0])


def test_the_highest_priority_goes_first_but_every_tenth_is_the_oldest():
    desk = Desk("shop RQADDR=Q")
    desk.call(takes=1)
    calls = desk.calls(2, takes=1, priority=1) + desk.calls(20, takes=1, priority=100)
    desk.wait(100)
    assert start_order(calls) == [*range(2, 11), 0, *range(11, 20), 1, 20, 21]


@pytest.mark.parametrize(("ldbal", "srvids"), [("Y", [1, 2, 1, 2, 1, 2]), ("N", [1, 2, 1, 1, 1, 1])])
def test_ldbal_chooses_among_single_server_queues(ldbal, srvids):
    desk = Desk("shop MIN=2", f"LDBAL {ldbal}")
    calls = desk.calls(6, takes=1)
    desk.wait(100)
    assert [call.starts[0][1] for call in calls] == srvids


def test_ldbal_weighs_load():
    desk = Desk('shop MIN=2 CLOPT="-s LIGHT,HEAVY"', services="HEAVY LOAD=1000")
    desk.call("HEAVY", takes=100)
    calls = desk.calls(10, service="LIGHT", takes=1)
    desk.wait(200)
    assert {call.starts[0][1] for call in calls} == {2}


def test_blocktime_is_exact_and_a_services_own_wins():
    desk = Desk('shop RQADDR=Q CLOPT="-s WORK,QUICK"', "SCANUNIT 5 BLOCKTIME 3", "QUICK BLOCKTIME=2s")
    running, waiting, quick = (desk.call(name, takes=100, timeout=None) for name in ("WORK", "WORK", "QUICK"))
    desk.wait(1000)
    assert (running.verdict, running.ended_at) == (("TPETIME", "unknown"), 15)
    assert (waiting.verdict, waiting.ended_at, waiting.starts) == (("TPETIME", "not_run"), 15, [])
    assert quick.ended_at == 2


def test_svctimeout_kills_and_is_never_retried():
    desk = Desk("shop RQADDR=Q", services="WORK SVCTIMEOUT=7 RETRIES=2")
    hung, behind = desk.call(takes=math.inf), desk.call()
    desk.wait(100)
    assert (hung.verdict, hung.ended_at, len(hung.starts)) == (("TPESVCERR", "unknown"), 7, 1)
    assert behind.verdict == "ok"


def test_a_retry_goes_to_the_front_and_is_never_not_run():
    desk = Desk("shop RQADDR=Q", services="WORK RETRIES=1", start_takes=lambda: 1)
    first, second = desk.calls(2, takes=5)
    desk.crash(desk.servers[0])
    desk.wait(7)
    assert first.verdict == "ok" and len(first.starts) == 2 and not second.endings
    desk.crash(desk.servers[0])
    desk.cancel(second)
    assert second.verdict == ("TPEBADDESC", "unknown")


def test_a_forwarded_request_that_expires_is_not_called_not_run():
    desk = Desk('a CLOPT="-s A"\nb CLOPT="-s B"')
    desk.call("B", takes=100)
    call = desk.call("A", forward="B", timeout=5)
    desk.wait(200)
    assert call.verdict == ("TPETIME", "unknown") and len(call.starts) == 1


def test_a_late_cancel_touches_only_its_own_request():
    desk = Desk("shop RQADDR=Q")
    first, second = desk.calls(2, takes=1)
    desk.wait(1)
    desk.domain.broker.cancel(first.request, desk.now)
    desk.wait(1)
    assert first.verdict == second.verdict == "ok"


def test_what_waits_for_a_dead_server_moves_to_another_queue_or_is_told():
    desk = Desk("shop MIN=2 RESTART=N")
    calls = desk.calls(6, takes=10)
    desk.crash(desk.servers[0])
    desk.wait(15)
    desk.crash(desk.servers[1])
    died, stranded = ("TPESVCERR", "unknown"), ("TPENOENT", "not_run")
    assert [call.verdict for call in calls] == [died, "ok", stranded, died, stranded, stranded]
