"""The saved state. `saved_state_1.json` is a recorded example of version 1, which must stay readable."""

import json
from pathlib import Path

import pytest
from support.fake_shell import FakeShell

from poolmgr.core.domain import settings_in
from poolmgr.core.values import Refused, Selection

EXAMPLE = Path(__file__).with_name("saved_state_1.json")


def example_domain():
    shell = FakeShell("shop RQADDR=Q MIN=2 MAX=4", start_takes=lambda: 0.5)
    shell.tune("shop", {"MAX": 3})
    shell.require(shell.domain.override_service(Selection("shop"), "WORK", {"priority": 90}))
    shell.require(shell.domain.stop_part(Selection(srvid=2)))
    return shell


def layout(state):
    """The settings and entries are left out, since a new keyword with a default needs no new version."""
    pools = [pool | {"entry": None, "build": pool["build"] | {"launch": None}} for pool in state["pools"]]
    return state | {"settings": None, "pools": pools}


def test_the_format_is_that_of_the_recorded_example():
    example, (state, records) = json.loads(EXAMPLE.read_text()), example_domain().saved()
    assert (layout(state), records) == (layout(example["state"]), example["records"])


@pytest.mark.parametrize("has_version", [True, False])
def test_a_supervisor_carries_on_from_the_recorded_example(has_version):
    example, shell = json.loads(EXAMPLE.read_text()), FakeShell("shop RQADDR=Q")
    if not has_version:
        del example["state"]["version"]
    shell.replace_supervisor((example["state"], example["records"]))
    call = shell.call()
    shell.wait(1)
    status = shell.domain.status(lambda _: 1, shell.now)
    assert (call.verdict, call.request.priority) == ("ok", 90)
    assert (status["queues"][0]["max"], status["queues"][0]["start_time"]) == (3, 0.5)
    assert [it["srvid"] for it in status["stopped"]] == [2]


def test_a_state_of_another_version_is_refused():
    with pytest.raises(Refused, match="has version 2, and this poolmgr reads version 1"):
        settings_in({"version": 2})


def test_requests_cause_no_save_and_a_failed_save_is_tried_again():
    shell = FakeShell("shop RQADDR=Q MAX=4")
    shell.saves.clear()
    shell.tick_every_second()
    shell.calls(10, takes=1)
    shell.wait(20)
    shell.save = lambda _: False
    shell.tune("shop", {"MAX": 3})
    assert not shell.saves
    del shell.save
    shell.wait(5)
    assert [state["pools"][0]["overrides"] for state in shell.saves] == [{"MAX": 3}]
