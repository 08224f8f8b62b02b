import math

import pytest
from support.fake_shell import FakeShell


def start_order(calls):
    return sorted(range(len(calls)), key=lambda index: calls[index].starts[0][0])


def test_the_highest_priority_goes_first_but_every_tenth_is_the_oldest():
    shell = FakeShell("shop RQADDR=Q")
    shell.call(takes=1)
    calls = shell.calls(2, takes=1, priority=1) + shell.calls(20, takes=1, priority=100)
    shell.wait(100)
    assert start_order(calls) == [*range(2, 11), 0, *range(11, 20), 1, 20, 21]


@pytest.mark.parametrize(("ldbal", "srvids"), [("Y", [1, 2, 1, 2, 1, 2]), ("N", [1, 2, 1, 1, 1, 1])])
def test_ldbal_chooses_among_single_server_queues(ldbal, srvids):
    shell = FakeShell("shop MIN=2", f"LDBAL {ldbal}")
    calls = shell.calls(6, takes=1)
    shell.wait(100)
    assert [call.starts[0][1] for call in calls] == srvids


def test_ldbal_weighs_load():
    shell = FakeShell('shop MIN=2 CLOPT="-s LIGHT,HEAVY"', services="HEAVY LOAD=1000")
    shell.call("HEAVY", takes=100)
    calls = shell.calls(10, service="LIGHT", takes=1)
    shell.wait(200)
    assert {call.starts[0][1] for call in calls} == {2}


def test_blocktime_is_exact_and_a_services_own_wins():
    shell = FakeShell('shop RQADDR=Q CLOPT="-s WORK,QUICK"', "SCANUNIT 5 BLOCKTIME 3", "QUICK BLOCKTIME=2s")
    running, waiting, quick = (
        shell.call(name, takes=100, timeout=None) for name in ("WORK", "WORK", "QUICK")
    )
    shell.wait(1000)
    assert (running.verdict, running.ended_at) == (("TPETIME", "unknown"), 15)
    assert (waiting.verdict, waiting.ended_at, waiting.starts) == (("TPETIME", "not_run"), 15, [])
    assert quick.ended_at == 2


def test_svctimeout_kills_and_is_never_retried():
    shell = FakeShell("shop RQADDR=Q", services="WORK SVCTIMEOUT=7 RETRIES=2")
    hung, behind = shell.call(takes=math.inf), shell.call()
    shell.wait(100)
    assert (hung.verdict, hung.ended_at, len(hung.starts)) == (("TPESVCERR", "unknown"), 7, 1)
    assert behind.verdict == "ok"


def test_a_retry_goes_to_the_front_and_is_never_not_run():
    shell = FakeShell("shop RQADDR=Q", services="WORK RETRIES=1", start_takes=lambda: 1)
    first, second = shell.calls(2, takes=5)
    shell.crash(shell.servers[0])
    shell.wait(7)
    assert first.verdict == "ok" and len(first.starts) == 2 and not second.endings
    shell.crash(shell.servers[0])
    shell.cancel(second)
    assert second.verdict == ("TPEBADDESC", "unknown")


def test_a_forwarded_request_that_expires_is_not_called_not_run():
    shell = FakeShell('a CLOPT="-s A"\nb CLOPT="-s B"')
    shell.call("B", takes=100)
    call = shell.call("A", forward="B", timeout=5)
    shell.wait(200)
    assert call.verdict == ("TPETIME", "unknown") and len(call.starts) == 1


def test_a_late_cancel_touches_only_its_own_request():
    shell = FakeShell("shop RQADDR=Q")
    first, second = shell.calls(2, takes=1)
    shell.wait(1)
    shell.domain.cancel(first.request, shell.now)
    shell.wait(1)
    assert first.verdict == second.verdict == "ok"


def test_what_waits_for_a_dead_server_moves_to_another_queue_or_is_told():
    shell = FakeShell("shop MIN=2 RESTART=N")
    calls = shell.calls(6, takes=10)
    shell.crash(shell.servers[0])
    shell.wait(15)
    shell.crash(shell.servers[1])
    died, stranded = ("TPESVCERR", "unknown"), ("TPENOENT", "not_run")
    assert [call.verdict for call in calls] == [died, "ok", stranded, died, stranded, stranded]
