"""Ranges, conversations and service_overrides, on the core."""

import pytest
from support.fake_shell import FakeShell, settings

from poolmgr.config.settings import Criterion
from poolmgr.core.dispatch.data_routing import Ranges, Unrouted
from poolmgr.core.values import ConversationMessage, Refused, Selection
from ubb.values import RangeList

BRANCHES = "north SRVGRP=N\nsouth SRVGRP=S MIN=2 SRVID=11"
ROUTED = 'WORK ROUTING=R\n*ROUTING\nR FIELD=ACCOUNT BUFTYPE=FML32 RANGES="1-9:N,10-19:S,20:*"'


@pytest.mark.parametrize(
    ("written", "groups"),
    [
        (
            "MIN--5:A,-4.5-7:B,8-MAX:C",
            {-9: "A", -5: "A", -4.5: "B", "07": "B", 7.5: Unrouted, 2**63: "C", "x": Unrouted},
        ),
        ("9007199254740993:A,*:B", {9007199254740993: "A", 9007199254740992: "B", "nan": "B", "x": "B"}),
        (r"'a'-'k':A,'it\'s':B,'l'-MAX:*,'10':C", {"b": "A", "it's": "A", "z": None, 10: "C", "B": Unrouted}),
        ("1-9:A,5:B,0.1:C", {5: "A", 0.1: "C", None: Unrouted}),
    ],
)
def test_the_first_range_that_holds_a_value_gives_its_group(written, groups):
    ranges = Ranges(Criterion("R", "F", RangeList().parse(written)))
    for value, group in groups.items():
        if group is Unrouted:
            with pytest.raises(Unrouted):
                ranges.group_of("S", value)
        else:
            assert ranges.group_of("S", value) == group, value


def srvids(calls):
    return [call.starts[0][1] for call in calls]


def test_a_request_waits_for_its_own_group_and_any_of_its_queues():
    shell = FakeShell(BRANCHES, services=ROUTED)
    north, south = shell.calls(2, takes=1, value=5), shell.calls(2, takes=1, value=10)
    shell.wait(9)
    assert (srvids(north), srvids(south), north[1].starts[0][0]) == ([1, 1], [11, 12], 1)
    assert sorted(srvids(shell.calls(3, takes=1, value=20))) == [1, 11, 12]


def test_a_request_that_cannot_be_routed_says_why():
    shell = FakeShell(BRANCHES, services=ROUTED)
    shell.finish(shell.domain.stop_part(Selection(group="S")))
    for value, code, words in [
        (None, "TPEINVAL", "routed by ACCOUNT"),
        (99, "TPENOENT", "in no range of R"),
        (10, "TPENOENT", "south is stopped"),
    ]:
        call = shell.call(value=value)
        assert call.verdict == (code, "not_run") and words in call.endings[0].message


def test_a_reload_moves_a_range():
    shell = FakeShell(BRANCHES, services=ROUTED)
    shell.finish(shell.domain.reload(settings(BRANCHES, "", ROUTED.replace("1-9:N", "1-9:S"))))
    assert srvids([shell.call(value=5)]) == [11]


def override(shell, service, **change):
    return shell.require(shell.domain.override_service(Selection("north"), service, change))


def test_a_suspended_service_finishes_what_waits_and_takes_no_more():
    shell = FakeShell("north")
    accepted = shell.calls(2, takes=1)
    override(shell, None, suspended=True)
    assert "suspended" in shell.call().endings[0].message
    override(shell, "WORK", suspended=False)
    accepted.append(shell.call())
    shell.wait(9)
    assert [call.verdict for call in accepted] == ["ok"] * 3


def test_service_overrides_outlast_a_supervisor_but_not_a_stop():
    shell = FakeShell("north")
    override(shell, "EXTRA", routine="SPARE")
    override(shell, "EXTRA", priority=90)
    override(shell, "WORK", withdrawn=True)
    with pytest.raises(Refused, match="have no function NONE; they have SPARE"):
        override(shell, "NONE", routine="NONE")
    assert (shell.call().verdict, shell.call("EXTRA").request.priority) == (("TPENOENT", "not_run"), 90)
    before = shell.parts.routes.overrides
    shell.replace_supervisor()
    shell.wait(0)
    assert shell.parts.routes.overrides == before != {}
    shell.finish(shell.domain.stop_part(Selection("north")))
    assert shell.parts.routes.overrides == {}


def test_calls_and_conversations_do_not_meet():
    for entry, conversational, words in [
        ("a CONV=Y", False, "only conversations"),
        ("a", True, "only calls"),
    ]:
        assert words in FakeShell(entry).call(conversational=conversational).endings[0].message


def test_servers_in_conversations_spawn_and_never_decay():
    shell = FakeShell('a CONV=Y RQADDR=Q MAX=3 CLOPT="-A -p 1,1:0,1"')
    talks = [shell.call(takes=takes, conversational=True) for takes in (100, 100, 10)]
    shell.wait(60)
    assert len(shell.processes) == 2 and [bool(talk.endings) for talk in talks] == [False, False, True]
    shell.wait(60)
    assert len(shell.processes) == 1 and {talk.verdict for talk in talks} == {"ok"}


def test_the_sides_of_a_conversation_take_turns_and_nothing_is_left_waiting():
    shell = FakeShell("a CONV=Y", "BLOCKTIME 5s")
    request = shell.call(takes=99, conversational=True).request
    answers = shell.relayed

    def step(by_server, name, word=None):
        answers.clear()
        shell.domain.converse(request.id, by_server, name, word, None, shell.now)
        shell.advance()
        return dict(answers)

    assert step(True, "early", ConversationMessage("x")) == {"early": "TPEPROTO"} and step(False, "deaf") == {
        "deaf": "TPEPROTO"
    }
    assert step(False, "say", ConversationMessage("hello", turn=True)) == {} and step(
        False, "twice", ConversationMessage("x")
    ) == {"twice": "TPEPROTO"}
    assert step(True, "hear") == {
        "say": ConversationMessage(),
        "hear": ConversationMessage("hello", turn=True),
    }
    assert step(True, "unheard", ConversationMessage("x")) == {}
    shell.wait(5)
    assert answers == [("unheard", "TPETIME")] and step(False, "last") == {}
    shell.domain.cancel(request, shell.now)
    assert answers == [("last", ConversationMessage(over=True))] and step(
        True, "late", ConversationMessage("x")
    ) == {"late": ConversationMessage(over=True)}
