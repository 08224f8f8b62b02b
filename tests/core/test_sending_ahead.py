"""Requests that are sent ahead to a busy server, and taken back."""

import pytest
from support.resuming_shell import ResumingShell

from poolmgr.core.dispatch.ahead import MAX_AHEAD
from poolmgr.errors import Code, Outcome

QUICK = 0.0001


def busy_shell(servers=1, count=20, first=QUICK, **options):
    """Return a shell whose servers have been sent requests ahead, and all its calls."""
    shell = ResumingShell(f"shop RQADDR=Q MIN={servers}", hooks=["reload"])
    calls = shell.flood(*[QUICK] * servers, first, *[QUICK] * count, **options)
    shell.wait(1.5 * QUICK)
    assert shell.parts.registry.queues["Q"].dispatch.waiting.aside
    return shell, calls


def order(calls):
    return sorted(range(len(calls)), key=lambda index: calls[index].starts)


def test_one_server_runs_a_backlog_in_order_and_the_depth_stays_exact():
    shell, calls = busy_shell(count=500)
    while not calls[-1].endings:
        shell.wait(0.00073)
        assert shell.parts.registry.queues["Q"].depth == sum(not call.starts for call in calls)
        assert len(shell.channels[shell.processes[shell.servers[0]]].unclaimed) <= MAX_AHEAD
    assert order(calls) == list(range(502)) and shell.claims > 480
    assert shell.domain.status(lambda _: 1, shell.now)["queues"][0]["done"] == 502


def test_slow_requests_are_not_sent_ahead():
    shell = ResumingShell("shop RQADDR=Q MIN=2")
    calls = shell.flood(*[0.02] * 50)
    shell.wait(1)
    assert {call.verdict for call in calls} == {"ok"} and shell.claims == 0


def test_no_request_waits_long_behind_a_slow_one():
    shell, calls = busy_shell(servers=2, count=40, first=2)
    shell.wait(0.012)
    assert [call for call in calls if not call.endings] == [calls[2]]


def test_a_cancelled_request_never_starts():
    shell, calls = busy_shell()
    shell.cancel(calls[9])
    shell.wait(1)
    assert (calls[9].verdict, calls[9].starts) == ((Code.TPEBADDESC, Outcome.NOT_RUN), [])
    assert order(calls[:9] + calls[10:]) == list(range(21))


def test_an_expired_request_never_starts():
    shell, calls = busy_shell(timeout=10.5 * QUICK)
    shell.wait(1)
    assert {(call.verdict, len(call.starts)) for call in calls[11:]} == {((Code.TPETIME, Outcome.NOT_RUN), 0)}


def test_a_higher_priority_overtakes():
    shell, calls = busy_shell()
    urgent = shell.call(takes=QUICK, priority=90)
    shell.wait(1)
    assert calls[1].starts < urgent.starts < calls[2].starts


def test_a_death_costs_only_the_running_request():
    shell, calls = busy_shell()
    shell.wait(4 * QUICK)
    shell.crash(shell.servers[0])
    shell.wait(1)
    assert [index for index, call in enumerate(calls) if call.verdict != "ok"] == [5]
    assert order(calls) == list(range(22)) and {len(call.starts) for call in calls} == {1}


@pytest.mark.parametrize("odd", [{"forward": "WORK"}, {"items": 2}])
def test_a_request_of_another_kind_keeps_its_place(odd):
    shell, calls = busy_shell(count=8)
    calls += [shell.call(takes=QUICK, **odd), *shell.flood(*[QUICK] * 8)]
    shell.wait(1)
    assert order(calls) == list(range(19)) and {call.verdict for call in calls} == {"ok"}
