import itertools

import pytest
from support.fake_shell import FakeShell, refusal, settings

from poolmgr.core.values import Refused


def test_a_server_that_cannot_start_is_retried_for_ever_with_a_capped_delay():
    shell = FakeShell("shop RQADDR=Q")
    shell.start_fails = lambda _: shell.now < 30
    shell.crash(shell.servers[0])
    call = shell.call()
    shell.wait(40)
    delays = [round(b - a, 3) for a, b in itertools.pairwise(shell.times("rcmd"))]
    assert delays[:8] == [0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 5, 5]
    assert call.verdict == "ok" and call.ended_at < 35


@pytest.mark.parametrize("terms", ["RESTART=N", "MAXGEN=2 GRACE=100"])
def test_an_abort_is_no_crash(terms):
    shell = FakeShell(f"shop {terms}")
    for _ in range(5):
        shell.call(takes=9)
        shell.crash(shell.servers[0], aborted=True)
        shell.wait(1)
    assert len(shell.times("ready")) == 6 and len(shell.times("abort")) == 5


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
    shell = FakeShell(f"shop {terms}")
    for _ in range(20):
        if shell.processes:
            shell.call(takes=pause)
            shell.crash(shell.servers[0])
            shell.wait(pause)
    assert len(shell.times("ready")) == lives


def test_recycling_is_staggered_and_never_goes_below_min():
    shell = FakeShell("shop RQADDR=Q MIN=4 RECYCLE=5 MAXGEN=2", start_takes=lambda: 3)
    seen = set()
    shell.after_step = lambda: seen.add(
        (len(shell.servers), sum(s.phase == "serving" for s in shell.servers))
    )
    calls = shell.calls(400, takes=1)
    shell.wait(1000)
    assert seen == {(4, 4), (5, 4)} and len(shell.times("replace")) >= 10
    assert [call.verdict for call in calls] == ["ok"] * 400


def test_a_server_that_is_born_above_maxrss_is_replaced_once_a_minute():
    shell = FakeShell("shop MAXRSS=1M")
    shell.memory = lambda _: 2**25
    for _ in range(200):
        shell.domain.tick(shell, shell.now)
        shell.call()
        shell.wait(1)
    assert shell.times("replace") == [60, 120, 180]


def test_a_restart_that_fails_half_way_leaves_a_full_pool():
    shell = FakeShell("shop RQADDR=Q MIN=3", start_takes=lambda: 1)
    shell.start_fails = lambda server: server.srvid == 2
    assert "shop APP/2 exited with status 1" in refusal(shell.finish(shell.domain.restart("shop")))
    shell.wait(1000)
    assert [server.state for server in shell.servers] == ["idle"] * 3 and len(
        shell.times("start_failed")
    ) == 1


def test_a_restart_of_an_empty_pool_still_tries_the_code():
    shell = FakeShell('shop RQADDR=Q MIN=0 MAX=2 CLOPT="-p 1,1:1,1"')
    shell.start_fails = lambda _: True
    assert "while starting" in refusal(shell.finish(shell.domain.restart("shop")))


def test_an_override_gives_way_to_a_file_that_contradicts_it():
    shell = FakeShell("shop RQADDR=Q MAX=9")
    shell.tune("Q", {"MIN": 6})
    changes = shell.finish(shell.domain.reload(settings("shop RQADDR=Q MAX=4")))
    shell.wait(1)
    assert shell.size() == 1 and "shop: the file's MIN replaces `poolmgr set`'s" in changes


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
    shell = FakeShell("a RQADDR=Q\nb RQADDR=Q\nalone", "MAXSERVERS 5")
    with pytest.raises(Refused, match=cause):
        shell.tune(name, values)
    assert not any(pool.overrides for pool in shell.parts.registry.pools.values())
