import itertools

import pytest
from support.desk import Desk, refusal, settings

from poolmgr.core import reloading, renewing, tuning
from poolmgr.core.domain import Refused


def test_a_server_that_cannot_start_is_retried_for_ever_with_a_capped_delay():
    desk = Desk("shop RQADDR=Q")
    desk.start_fails = lambda _: desk.now < 30
    desk.crash(desk.servers[0])
    call = desk.call()
    desk.wait(40)
    delays = [round(b - a, 3) for a, b in itertools.pairwise(desk.times("rcmd"))]
    assert delays[:8] == [0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 5, 5]
    assert call.verdict == "ok" and call.ended_at < 35


@pytest.mark.parametrize("terms", ["RESTART=N", "MAXGEN=2 GRACE=100"])
def test_an_abort_is_no_crash(terms):
    desk = Desk(f"shop {terms}")
    for _ in range(5):
        desk.call(takes=9)
        desk.crash(desk.servers[0], aborted=True)
        desk.wait(1)
    assert len(desk.times("ready")) == 6 and len(desk.times("abort")) == 5


@pytest.mark.parametrize(
    ("terms", "pause", "lives"),
    [
        ("", 1, 21),
        ("RESTART=N", 1, 1),
        ("MAXGEN=1", 1, 1),
        ("MAXGEN=3 GRACE=100", 1, 3),
        ("MAXGEN=3 GRACE=100", 60, 21),
        ("MAXGEN=3 GRACE=0", 1, 21),
    ],
)
def test_restart_maxgen_and_grace(terms, pause, lives):
    desk = Desk(f"shop {terms}")
    for _ in range(20):
        if desk.processes:
            desk.call(takes=pause)
            desk.crash(desk.servers[0])
            desk.wait(pause)
    assert len(desk.times("ready")) == lives


def test_recycling_is_staggered_and_never_goes_below_min():
    desk = Desk("shop RQADDR=Q MIN=4 RECYCLE=5 MAXGEN=2", start_takes=lambda: 3)
    seen = set()
    desk.after_step = lambda: seen.add((len(desk.servers), sum(s.phase == "serving" for s in desk.servers)))
    calls = desk.calls(400, takes=1)
    desk.wait(1000)
    assert seen == {(4, 4), (5, 4)} and len(desk.times("replace")) >= 10
    assert [call.verdict for call in calls] == ["ok"] * 400


def test_a_server_that_is_born_above_maxrss_is_replaced_once_a_minute():
    desk = Desk("shop MAXRSS=1M")
    for _ in range(200):
        desk.domain.reconciler.weigh(desk.servers[0], 2**25, desk.now)
        desk.call()
        desk.wait(1)
    assert desk.times("replace") == [60, 120, 180]


def test_a_restart_that_fails_half_way_leaves_a_full_pool():
    desk = Desk("shop RQADDR=Q MIN=3", start_takes=lambda: 1)
    desk.start_fails = lambda server: server.srvid == 2
    assert "shop APP/2 exited with status 1" in refusal(desk.finish(renewing.restart(desk.domain, "shop")))
    desk.wait(1000)
    assert [server.state for server in desk.servers] == ["idle"] * 3 and len(desk.times("start_failed")) == 1


def test_a_restart_of_an_empty_pool_still_tries_the_code():
    desk = Desk('shop RQADDR=Q MIN=0 MAX=2 CLOPT="-p 1,1:1,1"')
    desk.start_fails = lambda _: True
    assert "while starting" in refusal(desk.finish(renewing.restart(desk.domain, "shop")))


def test_an_override_gives_way_to_a_file_that_contradicts_it():
    desk = Desk("shop RQADDR=Q MAX=9")
    tuning.tune(desk.domain, "Q", {"MIN": 6})
    changes = desk.finish(reloading.reload(desk.domain, settings("shop RQADDR=Q MAX=4"), lambda _: None))
    desk.wait(1)
    assert desk.size() == 1 and "shop: the file's MIN replaces `poolmgr set`'s" in changes


@pytest.mark.parametrize(
    ("name", "values", "cause"),
    [
        ("Q", {"MAX": 5}, "several entries"),
        ("a", {"MIN": 9, "MAX": 9}, "MAXSERVERS=5"),
        ("a", {"LOW": 9}, "LOW=9 would be above HIGH=2"),
        ("alone", {"HIGH": 3}, "no RQADDR"),
    ],
)
def test_set_refuses_what_cannot_work(name, values, cause):
    desk = Desk("a RQADDR=Q\nb RQADDR=Q\nalone", "MAXSERVERS 5")
    with pytest.raises(Refused, match=cause):
        tuning.tune(desk.domain, name, values)
    assert not any(pool.overrides for pool in desk.domain.roster.pools.values())
