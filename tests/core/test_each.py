"""Which value of EACH a server gets."""

import pytest
from support.fake_shell import FakeShell, settings

from poolmgr.core.values import Selection

ENTRY = 'shop RQADDR=Q MIN={} MAX=6 EACH="GPU={}"'


def values(shell):
    servers = shell.domain.status(lambda _: 1, shell.now)["servers"]
    return "".join(server["each"] for server in sorted(servers, key=lambda server: server["srvid"]))


def stop(shell, srvid):
    shell.require(shell.domain.stop_part(Selection(srvid=srvid)))


def test_a_new_server_gets_the_value_that_the_fewest_hold():
    shell = FakeShell(ENTRY.format(5, "a,b,c"))
    assert values(shell) == "abcab"
    stop(shell, 2)
    stop(shell, 5)
    shell.tune("shop", {"MIN": 6})
    assert values(shell) == "acab"


def test_a_spawn_takes_the_value_that_decay_has_freed():
    shell = FakeShell('shop RQADDR=Q MIN=1 MAX=3 EACH="GPU=a,b,c" CLOPT="-A -p 1,1:1,0"')
    shell.tick_every_second()
    for _ in range(3):
        shell.calls(30, takes=1)
        shell.wait(5)
        assert sorted(values(shell)) == ["a", "b", "c"]
        shell.wait(60)
        assert len(values(shell)) == 1


@pytest.mark.parametrize("terms", ["RQADDR=Q", "COMMAND=run"])
def test_a_restart_or_a_replacement_keeps_its_value_even_if_another_is_free(terms):
    shell = FakeShell(f'shop MIN=3 EACH="GPU=a,b" {terms}', start_takes=lambda: 0.5)
    stop(shell, 2)
    shell.crash(shell.servers[1])
    shell.wait(2)
    assert values(shell) == "aa"
    shell.replace_supervisor()
    shell.wait(2)
    before = set(shell.servers)
    shell.require(shell.domain.restart("shop"))
    assert values(shell) == "aa" and before.isdisjoint(shell.servers)


def test_recycling_keeps_the_values():
    shell = FakeShell(ENTRY.format(2, "a,b,c") + " RECYCLE=1")
    shell.calls(8, takes=1)
    shell.wait(20)
    assert values(shell) == "ab" and len(shell.times("replace")) > 2


@pytest.mark.parametrize(("old", "new", "held"), [("a,b", "a,b,c,d", "abcd"), ("a,b,c,d", "c,x", "ccxx")])
def test_a_reload_shares_out_new_values(old, new, held):
    shell = FakeShell(ENTRY.format(4, old))
    changes = shell.require(shell.domain.reload(settings(ENTRY.format(4, new))))
    assert changes == [f"shop APP/1: EACH GPU={old} -> GPU={new} (new servers)"]
    assert "".join(sorted(values(shell))) == held
