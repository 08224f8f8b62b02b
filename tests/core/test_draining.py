"""Accepted work finishes, with its forwards, calls and sends, however its servers are taken away."""

import math

import pytest
from support.fake_shell import FakeShell, refusal, settings

from poolmgr.core.dispatch.draining import GRACE
from poolmgr.core.values import Selection
from poolmgr.errors import Code, Outcome

FRONT = 'front SRVID=1 RQADDR=F CLOPT="-s A"'
BACK = 'back SRVID=5 RQADDR=B CLOPT="-s B,C"'
OTHER = 'other SRVGRP=REST SRVID=9 CLOPT="-s OTHER"'
THREADED = " MAXDISPATCHTHREADS=4"


def file(*entries):
    return "\n".join([*entries, OTHER])


def reload(*entries):
    return lambda domain: domain.reload(settings(file(*entries)))


def stop(**part):
    return lambda domain: domain.stop_part(Selection(**part))


def family(calls):
    return [member for call in calls for member in (call, *family(call.children))]


def verdicts(calls):
    return {call.verdict for call in family(calls)}


CHANGES = {
    "shutdown": lambda domain: domain.shutdown(),
    "remove both": reload(),
    "remove the source": reload(BACK),
    "remove the target": reload(FRONT),
    "narrow the target": reload(FRONT, BACK.replace("B,C", "C")),
    "narrow and renumber the target": reload(FRONT, BACK.replace("B,C", "C").replace("5", "6")),
    "move the service": reload(FRONT, BACK.replace("B,C", "C"), 'new SRVID=7 CLOPT="-s B"'),
    "swap services": reload(FRONT.replace("-s A", "-s B"), BACK.replace("B,C", "A,C")),
    "rename both": reload(FRONT.replace("=F", "=F2"), BACK.replace("=B", "=B2")),
    "rename the source and remove the target": reload(FRONT.replace("=F", "=F2")),
    "stop the source": stop(name="front"),
    "stop the target": stop(name="back"),
    "stop the source by number": stop(srvid=1),
    "stop the target by number": stop(srvid=5),
    "stop the group": stop(group="APP"),
}
ACTS = {
    "forward": {"forward": "B"},
    "cycle": {"forward": "B A C OTHER B"},
    "call": {"nested": {"service": "B", "takes": 0.1}},
    "call that forwards": {"nested": {"service": "OTHER", "takes": 0.1, "forward": "B"}},
    "sends": {"sends": {"service": "B", "takes": 1, "sends": {"service": "A", "takes": 0.1}}},
}


@pytest.mark.parametrize("change", CHANGES)
def test_accepted_work_finishes_and_outside_load_does_not_prolong_it(change):
    for act in ACTS.values():
        for front, back in (
            (FRONT, BACK),
            (FRONT + THREADED, BACK + THREADED),
            (FRONT, BACK.replace('C"', 'C -p 1,0:1,0" MIN=0 MAX=1')),
        ):
            shell = FakeShell(file(front, back), start_takes=lambda: 0.05)
            shell.call("B")
            calls = shell.calls(40, service="A", takes=0.5, **act)
            results = shell.begin(CHANGES[change](shell.domain))
            while not results:
                assert shell.now < 300, "the drain never ends"
                shell.call("A", 0.01, **act)
                shell.wait(0.4)
            shell.wait(1000)
            assert not isinstance(results[0], Exception)
            assert verdicts(calls) == {"ok"}, (act, front, back)
            assert not shell.parts.drains.active


def test_a_new_request_is_refused_and_status_says_why():
    shell = FakeShell(file(FRONT, BACK))
    shell.call("A", 5, forward="B")
    shell.begin(stop(name="back")(shell.domain))
    late = shell.call("B")
    assert late.verdict == (Code.TPENOENT, Outcome.NOT_RUN)
    assert "back is finishing its accepted work" in late.endings[0].message
    servers = shell.domain.status(lambda _: 1, shell.now)["servers"]
    assert [server["state"] for server in servers] == ["busy", "draining", "idle"]


def test_a_long_request_holds_up_only_the_services_that_it_is_known_to_use():
    shell = FakeShell(file(FRONT, BACK))
    shell.call("A", forward="B")
    shell.wait(1)
    shell.call("OTHER", math.inf)
    user = shell.call("A", 100, forward="B")
    shell.finish(stop(name="back")(shell.domain))
    assert user.verdict == "ok" and shell.now == 201
    shell.finish(stop(name="front")(shell.domain))
    assert shell.now == 201 + GRACE


def test_a_boot_during_a_reload_does_not_start_the_entry_that_takes_a_service_away():
    shell = FakeShell(file(FRONT, BACK), start_takes=lambda: 0.05)
    call = shell.call("B", 1, forward="B")
    results = shell.begin(reload(FRONT, BACK.replace("back", "heir").replace("B,C", "C"))(shell.domain))
    shell.finish(shell.domain.boot_part(Selection()))
    shell.wait(5)
    assert call.verdict == "ok" and isinstance(results[0], list)


def test_an_empty_pool_keeps_its_services_while_a_reload_tries_its_successor():
    empty = BACK.replace('C"', 'C -p 1,0:1,0" MIN=0 MAX=1')
    shell = FakeShell(file(FRONT, empty), start_takes=lambda: 0.05)
    starts = iter([5, 0.05])
    shell.start_takes = lambda: next(starts, 0.05)
    call = shell.call("A", 1, forward="B")
    successor = empty.replace("back", "heir").replace("B,C", "C")
    shell.finish(reload(FRONT.replace("-s A", "-s A -- new"), successor)(shell.domain))
    assert call.verdict == "ok"


def test_a_boot_that_fails_still_cancels_the_stop_of_a_pool():
    shell = FakeShell(file(FRONT + " SEQUENCE=1", BACK + " SEQUENCE=2"))
    shell.finish(stop(name="front")(shell.domain))
    shell.call("B", 5)
    shell.begin(stop(name="back")(shell.domain))
    shell.start_fails = lambda _: True
    assert "front" in refusal(shell.finish(shell.domain.boot_part(Selection())))
    shell.wait(10)
    shell.replace_supervisor()
    call = shell.call("B")
    shell.wait(1)
    assert call.verdict == "ok"


def test_stopping_one_of_several_servers_waits_for_nothing_else():
    shell = FakeShell(file(FRONT + " MIN=2"))
    shell.call("OTHER", math.inf)
    assert shell.finish(stop(srvid=2)(shell.domain))["changes"] == ["stopped front APP/2"] and shell.now == 0


@pytest.mark.parametrize("change", ["shutdown", "remove both", "stop the group"])
def test_a_crash_during_a_drain_is_retried_and_costs_no_waiting_request(change):
    shell = FakeShell(file(FRONT, BACK), services="A RETRIES=1")
    calls = shell.calls(5, service="A", takes=1, forward="B")
    results = shell.begin(CHANGES[change](shell.domain))
    shell.wait(0.5)
    shell.crash(shell.servers[0])
    shell.wait(60)
    assert results and verdicts(calls) == {"ok"} and calls[0].deaths == 1


def test_a_conversation_that_is_waiting_gets_its_server():
    shell = FakeShell(file(FRONT, BACK + " CONV=Y"))
    calls = shell.calls(3, service="A", takes=1, nested={"service": "B", "conversational": True})
    shell.finish(stop(name="back")(shell.domain))
    assert verdicts(calls) == {"ok"} and len(family(calls)) == 6


@pytest.mark.parametrize("change", ["shutdown", "remove the source"])
def test_a_slow_loop_of_sends_is_stopped_soon_after_the_grace(change):
    shell = FakeShell(file(FRONT, BACK))
    tick = {"service": "A", "takes": 0.5}
    tick["sends"] = tick
    shell.call(**tick)
    shell.finish(CHANGES[change](shell.domain))
    assert GRACE < shell.now < GRACE + 6


@pytest.mark.parametrize("traces", [True, False])
@pytest.mark.parametrize("threads", ["", THREADED])
def test_a_service_that_sends_to_itself_for_ever_is_stopped(traces, threads):
    shell = FakeShell(file(FRONT + threads))
    shell.traces = traces
    tick = {"service": "A", "takes": 0.01}
    tick["sends"] = tick
    shell.call(**tick)
    shell.finish(stop(name="front")(shell.domain))
    assert 0.1 < shell.now < 11


def test_a_program_that_cannot_start_does_not_hold_up_a_drain():
    shell = FakeShell(file(FRONT + " GRACE=0"))
    shell.start_fails = lambda _: True
    shell.crash(shell.servers[0])
    call = shell.call("A")
    shell.finish(stop(name="front")(shell.domain))
    assert call.verdict == (Code.TPENOENT, Outcome.NOT_RUN)


@pytest.mark.parametrize("part", [Selection("back"), Selection(srvid=5)])
def test_a_drain_ends_at_its_wait_or_at_a_boot(part):
    shell = FakeShell(file(FRONT, BACK))
    shell.call("A", math.inf)
    results = shell.begin(shell.domain.stop_part(part))
    shell.finish(shell.domain.boot_part(part))
    call = shell.call("B")
    shell.wait(1)
    assert results and call.verdict == "ok"
    results = shell.begin(shell.domain.stop_part(part, wait=0))
    shell.wait(2)
    assert results and [server.srvid for server in shell.servers] == [1, 9]


def test_a_failed_reload_drains_the_entries_that_it_had_added():
    shell = FakeShell(file(), start_takes=lambda: 1)
    shell.start_fails = lambda server: server.entry.name == "bad"
    results = shell.begin(reload(FRONT, BACK, "bad SRVID=20")(shell.domain))
    shell.wait(2.5)
    calls = shell.calls(5, service="A", takes=1, forward="B")
    shell.wait(60)
    assert "bad" in refusal(results[0]) and verdicts(calls) == {"ok"} and len(shell.servers) == 1
