"""Servers with several slots, cancels, streams and micro-batches."""

import math

import pytest
from support.fake_shell import WINDOW, FakeShell

from poolmgr.core.dispatch.timeouts import CANCEL_WAIT
from poolmgr.errors import Code, Outcome

CONCURRENT = "shop RQADDR=Q CONCURRENCY=4"
LIMITED = "WORK SVCTIMEOUT=5"
BATCHED = {"WORK": (4, 0.1)}


def servers_of(calls):
    return [call.starts[0][1] for call in calls]


def start_times(calls):
    return [round(call.starts[0][0], 6) for call in calls]


def test_requests_are_spread_over_the_servers_and_wait_only_when_every_slot_is_used():
    shell = FakeShell(CONCURRENT + " MIN=2")
    calls = shell.calls(9, takes=1)
    assert sorted(servers_of(calls[:4])) == [1, 1, 2, 2] and not calls[8].starts
    shell.wait(1)
    assert start_times(calls) == [0] * 8 + [1]


@pytest.mark.parametrize(("entry", "freed_at"), [(CONCURRENT, 1), ("shop MAXDISPATCHTHREADS=4", 9)])
def test_a_deadline_frees_the_slot_only_of_a_server_that_can_cancel(entry, freed_at):
    shell = FakeShell(entry)
    calls, behind = shell.calls(4, takes=9, timeout=1), shell.call()
    shell.wait(10)
    assert {call.verdict for call in calls} == {(Code.TPETIME, Outcome.UNKNOWN)}
    assert start_times([behind]) == [freed_at]


@pytest.mark.parametrize("ignores_cancel", [False, True])
def test_svctimeout_kills_a_server_only_if_it_does_not_cancel(ignores_cancel):
    shell = FakeShell(CONCURRENT, services=LIMITED)
    late = shell.call(takes=math.inf, ignores_cancel=ignores_cancel)
    shell.wait(4)
    other = shell.call(takes=4.5)
    shell.wait(10)
    assert late.verdict == (Code.TPESVCERR, Outcome.UNKNOWN) and late.ended_at == 5
    assert shell.times("kill") == [5 + CANCEL_WAIT] * ignores_cancel
    assert (other.verdict == "ok") != ignores_cancel


@pytest.mark.parametrize(("takes", "kills"), [(3, []), (math.inf, [7])])
def test_a_new_supervisor_keeps_the_limit_of_each_request_that_still_runs(takes, kills):
    shell = FakeShell("shop MAXDISPATCHTHREADS=4", services=LIMITED)
    shell.call(takes=3)
    shell.wait(2)
    shell.call(takes=takes)
    shell.replace_supervisor()
    shell.wait(0)
    assert start_times([shell.call()]) == [2]
    shell.wait(20)
    assert shell.times("kill") == kills


def test_a_slow_reader_pauses_a_stream_and_is_held_to_neither_limit():
    shell = FakeShell("shop", services=LIMITED)
    call = shell.call(items=5, reads_in=20, timeout=1)
    shell.wait(19)
    assert call.received == WINDOW
    shell.wait(200)
    assert call.verdict == "ok" and call.received == 5 and not shell.times("kill")


def test_the_timeout_of_a_stream_covers_each_item():
    shell = FakeShell("shop")
    steady = shell.call(takes=0.9, items=5, timeout=1)
    shell.wait(10)
    slowing = shell.call(takes=0.5, items=5, timeout=1)
    shell.wait(0.7)
    slowing.takes = 2
    shell.wait(10)
    assert steady.verdict == "ok"
    assert slowing.verdict == (Code.TPETIME, Outcome.UNKNOWN) and slowing.received == 2


@pytest.mark.parametrize(("crash_at", "verdict"), [(0.5, "ok"), (1.5, (Code.TPESVCERR, Outcome.UNKNOWN))])
def test_a_stream_is_retried_only_before_its_first_item(crash_at, verdict):
    shell = FakeShell("shop", services="WORK RETRIES=3")
    call = shell.call(takes=1, items=3)
    shell.wait(crash_at)
    shell.crash(shell.servers[0])
    shell.wait(20)
    assert call.verdict == verdict


def test_cancelling_a_stream_frees_a_server_with_one_slot():
    shell = FakeShell("shop", hooks=["close"])
    stream, behind = shell.call(items=100, reads_in=math.inf), shell.call()
    shell.wait(1)
    shell.cancel(stream)
    shell.wait(0)
    assert behind.verdict == "ok"


def test_a_server_that_knows_nothing_of_streams_is_sent_no_cancel():
    shell, sent = FakeShell("shop"), []
    shell.interrupt = lambda *arguments: sent.append(arguments)
    stream = shell.call(takes=5, items=1)
    shell.cancel(stream)
    assert stream.verdict == (Code.TPEBADDESC, Outcome.UNKNOWN) and sent == []


def test_a_caller_that_goes_has_its_stream_closed_and_not_cancelled():
    shell, sent = FakeShell(CONCURRENT, hooks=["close"]), []
    shell.interrupt = lambda server, request, how: sent.append(how)
    shell.domain.note_caller_gone(shell.call(takes=5, items=1).request, shell.now)
    assert sent == ["close"]


@pytest.mark.parametrize(("reads_in", "verdict"), [(20, "ok"), (math.inf, (Code.TPESYSTEM, Outcome.UNKNOWN))])
def test_a_shutdown_gives_up_only_on_a_reader_that_has_stopped(reads_in, verdict):
    shell = FakeShell("shop", hooks=["close"])
    shell.tick_every_second()
    stream = shell.call(items=15, reads_in=reads_in)
    shell.wait(100)
    assert shell.finish(shell.domain.shutdown(), within=1000) == 0 and stream.verdict == verdict
    assert shell.times("client_abandoned") == ([] if verdict == "ok" else [131])


def test_a_batch_starts_when_it_is_full_or_its_wait_is_over():
    shell = FakeShell("shop RQADDR=Q MIN=2", batches=BATCHED)
    calls = shell.calls(6, takes=1)
    shell.wait(2)
    assert start_times(calls) == [0] * 4 + [0.1] * 2
    assert [len(call.batch) for call in calls] == [4] * 4 + [2] * 2


def test_requests_that_arrive_during_a_batch_form_the_next_without_the_ended_ones():
    shell = FakeShell("shop", batches=BATCHED)
    shell.calls(4, takes=1)
    expired, cancelled, *rest = [shell.call(timeout=0.5), *shell.calls(3)]
    shell.cancel(cancelled)
    shell.wait(1)
    assert not expired.starts and not cancelled.starts
    assert rest[0].batch == rest and start_times(rest) == [1, 1]


def test_other_services_pass_a_batch_that_is_filling():
    shell = FakeShell('shop CLOPT="-s WORK,OTHER"', batches=BATCHED)
    calls = [shell.call(), shell.call("OTHER")]
    shell.wait(1)
    assert start_times(calls) == [0.1, 0]


def test_a_shutdown_finishes_a_batch_that_is_filling():
    shell = FakeShell("shop", batches={"WORK": (4, 30)})
    call = shell.call()
    assert shell.finish(shell.domain.shutdown()) == 0 and call.verdict == "ok"
