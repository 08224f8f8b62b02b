"""What the core decides about durable messages, against a simulated system server."""

import pytest
from support.mutants import plant_fault
from support.storing_shell import StoringShell, run_seed

from poolmgr.core.dispatch import deliveries
from poolmgr.core.dispatch.deliveries import Deliveries

SEEDS = range(8)


@pytest.mark.parametrize("seed", SEEDS)
def test_every_message_runs_or_is_dead(seed):
    assert run_seed(seed)["done"] > 300


@pytest.mark.parametrize(
    ("function", "right", "wrong", "symptom"),
    [
        (Deliveries.deliver, " and claim.id not in self._verdicts", "", "one attempt ran twice"),
        (
            Deliveries._submit,
            "self._recovery.knows(self._session, claim.id)",
            "False",
            "one attempt ran twice",
        ),
        (Deliveries._grant, "list(self._verdicts.values())", "[]", "never ended"),
        (deliveries.verdict_for, "failure.outcome is Outcome.NOT_RUN", "False", "never began"),
    ],
    ids=lambda value: getattr(value, "__qualname__", ""),
)
def test_a_planted_fault_is_caught(monkeypatch, function, right, wrong, symptom):
    plant_fault(monkeypatch, function, right, wrong)
    with pytest.raises(AssertionError, match=symptom):
        for seed in SEEDS:
            run_seed(seed)


@pytest.mark.parametrize("policy", ['CLOPT="-p 1,1:5,0.5"', "TARGETWAIT=200ms"])
def test_the_backlog_grows_a_pool_from_nothing_and_it_shrinks_again(policy):
    shell = StoringShell(f"app RQADDR=Q MIN=0 MAX=4 {policy}", "MAXSERVERS 4", "WORK DURABLE=Y", lambda: 0.01)
    shell.store(takes=0.1, count=400)
    shell.wait(4)
    queue = shell.parts.registry.queues["Q"]
    assert shell.size() == 4 and queue.dispatch.waiting.depth <= 2
    assert abs(queue.depth - shell.states()["waiting"]) <= 4
    shell.wait(200)
    assert shell.states() == {"done": 400} and shell.size() == queue.depth == 0


def test_messages_that_turn_slow_do_not_starve_a_call():
    shell = StoringShell("app RQADDR=Q", "", "WORK DURABLE=Y")
    shell.store(takes=0.0001, count=1000)
    shell.store(takes=1, count=1000)
    shell.wait(1)
    call = shell.call()
    shell.wait(2.1)
    assert call.verdict == "ok" and {it.attempts for it in shell.database.values()} == {0, 1}


def test_a_message_with_one_attempt_is_claimed_only_for_a_slot():
    shell = StoringShell("app RQADDR=Q MIN=2", "", "WORK DURABLE=Y RETRIES=0")
    shell.store(takes=0.0001, count=200)
    shell.after_step = lambda: running.append(shell.states()["running"])
    running = []
    shell.wait(5)
    assert max(running) == 2 and shell.states() == {"done": 200}


def test_each_retry_waits_twice_as_long_and_the_last_leaves_it_dead():
    shell = StoringShell("app RQADDR=Q GRACE=0", "", "WORK DURABLE=Y SVCTIMEOUT=1")
    shell.store(takes=5)
    shell.wait(100)
    (message,) = shell.database.values()
    assert [round(start - message.starts[0]) for start in message.starts] == [0, 11, 32, 73]
    assert message.state == "dead" and "SVCTIMEOUT" in shell.messages("message_dead")[0]
