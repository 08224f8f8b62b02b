"""The core's work is counted in lines run, so that these tests do not depend on the machine's speed."""

import math
import sys

import pytest
from support.fake_shell import FakeShell, settings

from poolmgr.core.values import Selection
from ubb.spelling import Speller


def lines_run(action):
    count = 0

    def trace(frame, event, _):
        nonlocal count
        count += event == "line"
        return trace if "/support/" not in frame.f_code.co_filename else None

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        action()
    finally:
        sys.settrace(before)
    return count


def entries(count, terms):
    return "\n".join(f"app SRVID={number + 1} {terms.format(number)}" for number in range(count))


SHAPES = {
    "shared queues": lambda n, tag: entries(n, f'RQADDR={tag}{{0}} CLOPT="-s S{{0}}"'),
    "private queues with one service": lambda n, tag: entries(n, f'CLOPT="-- {tag}"'),
    "one stage": lambda n, tag: entries(n, f"RQADDR={tag}{{0}} SEQUENCE=1"),
    "one entry": lambda n, tag: f"app{tag} MIN={n}",
    "services": lambda n, tag: f'app RQADDR={tag} CLOPT="-s {",".join(f"S{it}" for it in range(10 * n))}"',
}


@pytest.mark.parametrize("shape", SHAPES)
def test_boot_reload_and_shutdown_are_linear(shape):
    def work(count):
        first, second, shells = SHAPES[shape](count, "A"), settings(SHAPES[shape](count, "B")), []
        settings(first, "", "")
        return [
            lines_run(lambda: shells.append(FakeShell(first))),
            lines_run(lambda: shells[0].finish(shells[0].domain.reload(second))),
            lines_run(lambda: shells[0].finish(shells[0].domain.shutdown())),
        ]

    for small, large in zip(work(25), work(150), strict=True):
        assert large < 6.6 * small


def test_a_large_domain_is_saved_a_few_times_during_a_reload_and_at_its_end():
    shell = FakeShell(entries(200, "RQADDR=A{0}"), start_takes=lambda: 0.01)
    shell.saves.clear()
    shell.finish(shell.domain.reload(settings(entries(200, "RQADDR=B{0}"))))
    saves = [len(state["pools"]) for state in shell.saves]
    assert len(saves) < 10 and (saves[0], saves[-1]) == (400, 200)


def test_no_refusal_costs_much_more_than_a_served_call():
    names = [f"{'ORDER_' * 20}{number:04}" for number in range(0, 1000, 2)]
    shell = FakeShell(
        f'app RQADDR=Q CLOPT="-s {",".join(names)}"\nmany MIN=100 MAXQUEUE=1 CLOPT="-s FULL,PAUSED"'
    )
    shell.require(shell.domain.override_service(Selection("many"), "PAUSED", {"suspended": True}))
    shell.calls(200, service="FULL", takes=math.inf)

    def cost(services):
        calls = [shell.call(services[0])]
        lines = lines_run(lambda: [(calls.append(shell.call(name)), shell.wait(0)) for name in services])
        return lines, {call.verdict if call.verdict == "ok" else call.verdict[0] for call in calls}

    served, verdicts = cost([names[0]] * 50)
    assert verdicts == {"ok"}
    misspelt = [f"{'ORDER_' * 20}{number:04}" for number in range(1, 101, 2)]
    for services, code in (
        (misspelt, "TPENOENT"),
        (["PAUSED"] * 50, "TPENOENT"),
        (["FULL"] * 50, "TPELIMIT"),
    ):
        lines, verdicts = cost(services)
        assert verdicts == {code} and lines < 1.5 * served


@pytest.mark.parametrize("ending", ["cancel", "expire"])
def test_ending_many_waiting_requests_is_linear(ending):
    def work(count):
        shell = FakeShell('app RQADDR=Q MAX=2 MAXQUEUE=100000 CLOPT="-p 1,60:5,600"')
        shell.call(takes=math.inf)
        calls = shell.calls(count, timeout=5)
        lines = lines_run(lambda: shell.cancel(*calls) if ending == "cancel" else shell.wait(6))
        assert {call.verdict[1] for call in calls} == {"not_run"}
        return lines

    assert work(4000) < 11 * work(400)


@pytest.mark.parametrize(
    ("wrong", "right"),
    [
        ("ECOH", "ECHO"),
        ("echo", "ECHO"),
        ("CHO", "ECHO"),
        ("ORDER_GT_017", "ORDER_GET_017"),
        ("XRDER_GET_117", "ORDER_GET_117"),
        ("GRÖSE", "GRÖSSE"),
        ("PAYROLL", None),
        ("\udc80", None),
    ],
    ids=ascii,
)
def test_the_name_that_was_meant_is_suggested(wrong, right):
    speller = Speller(["ECHO", "GRÖSSE", *(f"ORDER_GET_{number:03}" for number in range(200))])
    assert speller.hint(wrong) == (f"; did you mean {right}?" if right else "")
