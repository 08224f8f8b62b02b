"""The calls of a session, when the supervisor is replaced."""

import math

import pytest
from support.resuming_shell import GAVE_UP, SECRET, Memory, ResumingShell

from poolmgr.core.dispatch import journal
from poolmgr.core.dispatch.recovery import SESSION_WAIT
from poolmgr.errors import Code, Outcome

UNKNOWN = Code.TPESYSTEM, Outcome.UNKNOWN


def cut_off(shell, seconds):
    """Let the supervisor run on with nobody hearing it, and then replace it."""
    shell.is_cut_off = True
    shell.wait(seconds)
    shell.replace_supervisor()


def test_waiting_calls_keep_their_order_priority_and_deadline():
    shell = ResumingShell("shop RQADDR=Q", "BLOCKTIME 10s")
    running, first, second = shell.calls(3, takes=4)
    urgent, late = shell.call(takes=4, priority=90), shell.call(timeout=None)
    shell.wait(3)
    shell.replace_supervisor()
    shell.wait(30)
    assert running.starts < urgent.starts < first.starts < second.starts
    assert {(call.verdict, len(call.starts)) for call in (running, urgent, first, second)} == {("ok", 1)}
    assert (late.verdict, late.ended_at - late.made_at) == ((Code.TPETIME, Outcome.NOT_RUN), 10)


def test_a_lost_reply_is_repeated_and_a_lost_request_runs_first():
    shell = ResumingShell("shop RQADDR=Q")
    calls = shell.calls(3, takes=1)
    cut_off(shell, 1.5)
    shell.replace_supervisor()  # also while the first recovery is under way
    shell.wait(5)
    assert [(call.verdict, len(call.starts)) for call in calls] == [("ok", 1)] * 3
    assert calls[1].starts < calls[2].starts


@pytest.mark.parametrize("seconds", [0.5, 1.5, 2.5])
def test_a_forward_goes_on(seconds):
    shell = ResumingShell('front CLOPT="-s FRONT"\nback CLOPT="-s BACK"')
    call = shell.call("FRONT", takes=1, forward="BACK")
    cut_off(shell, seconds)
    shell.wait(5)
    assert (call.verdict, [start[2] for start in call.starts]) == ("ok", ["FRONT", "BACK"])


def test_a_stream_runs_only_if_it_had_not_begun():
    shell = ResumingShell("shop RQADDR=Q")
    begun, waiting = shell.calls(2, takes=1, items=2)
    cut_off(shell, 0.5)
    shell.wait(9)
    assert (begun.verdict, waiting.verdict, waiting.received) == (UNKNOWN, "ok", 2)


def test_the_answer_to_a_cancel_is_not_taken_for_a_result():
    shell = ResumingShell("shop CONCURRENCY=2", services="WORK SVCTIMEOUT=1")
    call = shell.call(takes=5)
    cut_off(shell, 2)
    shell.wait(9)
    assert (call.verdict, len(call.starts)) == (UNKNOWN, 1)


def test_a_call_whose_server_has_not_reported_can_still_time_out_or_be_cancelled():
    shell = ResumingShell("shop RQADDR=Q MIN=2")
    late, cancelled = shell.call(takes=9, timeout=2), shell.call(takes=9)
    shell.replace_supervisor()
    shell.wait(1)
    shell.cancel(cancelled)
    shell.wait(20)
    assert (late.verdict, late.ended_at - late.made_at) == ((Code.TPETIME, Outcome.UNKNOWN), 2)
    assert cancelled.verdict == (Code.TPEBADDESC, Outcome.UNKNOWN)


def test_only_its_secret_resumes_a_session_and_only_for_a_while():
    shell = ResumingShell("shop")
    assert shell.domain.resume_session(SECRET) is None, "a live session was given to another client"
    shell._resume = lambda _: None
    shell.replace_supervisor()
    assert shell.domain.resume_session(bytes(16)) is None
    shell.wait(SESSION_WAIT + 1)
    assert shell.domain.resume_session(SECRET) is None


@pytest.mark.parametrize("limit", ["memory", "calls"])
def test_a_journal_that_is_full_costs_the_session_but_runs_nothing_twice(limit, monkeypatch):
    monkeypatch.setattr(journal, "MAX_UNCONFIRMED", 150 if limit == "calls" else math.inf)
    shell = ResumingShell("shop CONCURRENCY=500", memory=Memory(8000 if limit == "memory" else 2**30))
    calls = shell.calls(300, takes=1)
    shell.replace_supervisor()
    shell.wait(5)
    assert all(call.endings == [GAVE_UP] and len(call.starts) == 1 for call in calls)


def test_the_journal_grows_and_its_slots_are_used_again():
    shell = ResumingShell("shop CONCURRENCY=500")
    sizes = []
    for _ in range(3):
        calls = shell.calls(300, takes=1)
        shell.replace_supervisor()
        shell.wait(5)
        assert {(call.verdict, len(call.starts)) for call in calls} == {("ok", 1)}
        sizes.append(len(shell.memory_of_journal.bytes))
    assert len(set(sizes)) == 1
