"""Ranges, conversations and amendments, on the core."""

import pytest
from support.desk import Desk, settings

from poolmgr.config.settings import Criterion
from poolmgr.core import offers, reloading, snapshot, stopping
from poolmgr.core.criteria import Ranges, Unrouted
from poolmgr.core.domain import Refused
from poolmgr.core.request import Aim
from poolmgr.core.selection import Selection
from poolmgr.core.talks import Heard, Talks
from ubb.ranges import Ranges as Written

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
    ranges = Ranges(Criterion("R", "F", Written().parse(written)))
    for value, group in groups.items():
        if group is Unrouted:
            with pytest.raises(Unrouted):
                ranges.group_of("S", value)
        else:
            assert ranges.group_of("S", value) == group, value


def srvids(calls):
    return [call.starts[0][1] for call in calls]


def test_a_request_waits_for_its_own_group_and_any_of_its_queues():
    desk = Desk(BRANCHES, services=ROUTED)
    north, south = desk.calls(2, takes=1, value=5), desk.calls(2, takes=1, value=10)
    desk.wait(9)
    assert (srvids(north), srvids(south), north[1].starts[0][0]) == ([1, 1], [11, 12], 1)
    assert sorted(srvids(desk.calls(3, takes=1, value=20))) == [1, 11, 12]


def test_a_request_that_cannot_be_routed_says_why():
    desk = Desk(BRANCHES, services=ROUTED)
    desk.finish(stopping.stop_part(desk.domain, Selection(group="S")))
    for value, code, words in [
        (None, "TPEINVAL", "routed by ACCOUNT"),
        (99, "TPENOENT", "in no range of R"),
        (10, "TPENOENT", "south is stopped"),
    ]:
        call = desk.call(value=value)
        assert call.verdict == (code, "not_run") and words in call.endings[0].message


def test_a_reload_moves_a_range():
    desk = Desk(BRANCHES, services=ROUTED)
    desk.finish(
        reloading.reload(
            desk.domain, settings(BRANCHES, "", ROUTED.replace("1-9:N", "1-9:S")), lambda _: None
        )
    )
    assert srvids([desk.call(value=5)]) == [11]


def amend(desk, service, **change):
    queues = offers.queues_of(desk.domain, Selection("north"))
    return offers.amend(desk.domain, queues, service, change, lambda _: ["SPARE"])


def test_a_suspended_service_finishes_what_waits_and_takes_no_more():
    desk = Desk("north")
    accepted = desk.calls(2, takes=1)
    amend(desk, None, suspended=True)
    assert "suspended" in desk.call().endings[0].message
    amend(desk, "WORK", suspended=False)
    accepted.append(desk.call())
    desk.wait(9)
    assert [call.verdict for call in accepted] == ["ok"] * 3


def test_amendments_outlast_a_supervisor_but_not_a_stop():
    desk = Desk("north")
    amend(desk, "EXTRA", routine="SPARE")
    amend(desk, "EXTRA", priority=90)
    amend(desk, "WORK", withdrawn=True)
    with pytest.raises(Refused, match="have no function NONE; they have SPARE"):
        amend(desk, "NONE", routine="NONE")
    assert (desk.call().verdict, desk.call("EXTRA").request.priority) == (("TPENOENT", "not_run"), 90)
    assert (
        snapshot.restore(snapshot.save(desk.domain), desk, 0, 1).routes.amendments
        == desk.domain.routes.amendments
        != {}
    )
    desk.finish(stopping.stop_part(desk.domain, Selection("north")))
    assert desk.domain.routes.amendments == {}


def test_calls_and_conversations_do_not_meet():
    for entry, aim, words in [
        ("a CONV=Y", Aim(), "only conversations"),
        ("a", Aim(conversational=True), "only calls"),
    ]:
        assert words in Desk(entry).call(aim=aim).endings[0].message


def test_servers_in_conversations_spawn_and_never_decay():
    desk = Desk('a CONV=Y RQADDR=Q MAX=3 CLOPT="-A -p 1,1:0,1"')
    talks = [desk.call(takes=takes, aim=Aim(conversational=True)) for takes in (100, 100, 10)]
    desk.wait(60)
    assert len(desk.processes) == 2 and [bool(talk.endings) for talk in talks] == [False, False, True]
    desk.wait(60)
    assert len(desk.processes) == 1 and {talk.verdict for talk in talks} == {"ok"}


def test_the_sides_of_a_conversation_take_turns_and_nothing_is_left_waiting():
    desk, answers = Desk("a CONV=Y", "BLOCKTIME 5s"), []
    request = desk.call(takes=99, aim=Aim(conversational=True)).request
    talks = Talks(
        desk.domain.timers, lambda caller, news: answers.append((caller, getattr(news, "code", news)))
    )
    talks.begin(request, servers_turn=False)

    def step(by_server, name, word=None):
        answers.clear()
        talks.take_part(request.id, by_server, name, word, None, desk.now)
        desk.settle()
        return dict(answers)

    assert step(True, "early", Heard("x")) == {"early": "TPEPROTO"} and step(False, "deaf") == {
        "deaf": "TPEPROTO"
    }
    assert step(False, "say", Heard("hello", turn=True)) == {} and step(False, "twice", Heard("x")) == {
        "twice": "TPEPROTO"
    }
    assert step(True, "hear") == {"say": Heard(), "hear": Heard("hello", turn=True)}
    assert step(True, "unheard", Heard("x")) == {}
    desk.wait(5)
    assert answers == [("unheard", "TPETIME")] and step(False, "last") == {}
    talks.end(request)
    assert answers == [("last", Heard(over=True))] and step(True, "late", Heard("x")) == {
        "late": Heard(over=True)
    }
