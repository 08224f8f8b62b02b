"""Servers that die, hang or leave things behind."""

import os
import signal

import psutil
import pytest
from support.domains import alive, failure, kill, verdict, wait_for


@pytest.mark.transports
def test_a_crash_costs_one_request_and_rcmd_runs(site):
    site.write("notify", '#!/bin/sh\necho "$@" > notified\n').chmod(0o755)
    client = site.boot('lab SRVID=7 RQADDR=Q RCMD="notify now"')
    pending = [client.submit(service, n) for n, service in enumerate(["MARK", "DIE", "MARK", "MARK"])]
    error = failure(pending[1].result)
    assert (error.code, error.outcome) == ("TPESVCERR", "unknown") and "SIGKILL" in error.message
    assert [pending[n].result() for n in (0, 2, 3)] == [0, 2, 3]
    assert site.journal() == ["0", "1", "2", "3"]
    wait_for(
        lambda: (site.folder / "notified").exists() and (site.folder / "notified").read_text() == "now 1 7\n"
    )


def test_a_request_handed_to_a_server_that_never_began_it_runs_elsewhere(site):
    client = site.boot("lab RQADDR=Q")
    (pid,) = site.pids()
    os.kill(pid, signal.SIGSTOP)
    wait_for(lambda: psutil.Process(pid).status() == psutil.STATUS_STOPPED)
    pending = client.submit("MARK", "once")
    assert [pending.result()] == site.journal()
    assert "did not take its request" in site.events("kill")[0]["message"] and not alive(pid)


@pytest.mark.transports
def test_svctimeout_kills_a_wedged_server_and_logs_its_stack(site):
    client = site.boot("lab", services="WEDGE SVCTIMEOUT=500ms RETRIES=3")
    (pid,) = site.pids()
    error = failure(client.call, "WEDGE")
    assert (error.code, error.outcome) == ("TPESVCERR", "unknown") and "SVCTIMEOUT" in error.message
    assert client.call("WHO")["pid"] != pid and not alive(pid)
    (crash,) = site.events("crash")
    assert "in WEDGE" in crash["detail"]


def test_a_long_call_that_holds_the_gil_runs_once(site):
    client = site.boot("lab RQADDR=Q MIN=2", services="SPIN RETRIES=2")
    assert client.call("SPIN", 13) in site.pids()
    assert site.journal() == ["spin"] and site.events("kill") == []


@pytest.mark.transports
def test_a_request_that_kills_every_server_does_not_take_the_pool_down(site):
    client = site.boot("lab RQADDR=Q MIN=2 MAXGEN=2", services="RISKY RETRIES=3")
    names = [*map(str, range(50)), "poison", *map(str, range(50, 100))]
    pending = {name: client.submit("RISKY", name) for name in names}
    assert "after 3 retries" in failure(pending.pop("poison").result).message
    assert all(each.result() == name for name, each in pending.items())
    assert site.journal().count("poison") == 4
    site.settled(2)


def test_a_server_that_fails_to_start_is_retried_until_it_works(site):
    client = site.boot("lab RQADDR=Q")
    broken = site.write("broken")
    failure(client.call, "DIE", "x")
    waiting = client.submit("ECHO", 1)
    wait_for(lambda: len(site.events("crash")) >= 4)
    assert "the database is down" in site.events("crash")[-1]["detail"]
    broken.unlink()
    assert waiting.result() == 1


def test_maxgen_leaves_a_server_loudly_dead_until_it_is_restarted(site):
    client = site.boot("lab RQADDR=Q MAXGEN=2")
    for _ in range(2):
        assert verdict(client.call, "DIE", "x") == ("TPESVCERR", "unknown")
    assert [(server["state"], server["pid"]) for server in site.servers()] == [("dead", None)]
    assert "MAXGEN=2" in failure(client.call, "ECHO").message
    assert "`poolmgr restart lab` revives it" in site.run("status").stdout
    kill(site.status()["pid"])
    assert [server["state"] for server in site.servers()] == ["dead"]
    site.run("restart", "lab")
    assert client.call("ECHO", 1) == 1


def test_detached_descendants_end_with_their_server(site):
    client = site.boot("lab")
    stray = client.call("DETACH")
    assert alive(stray)
    failure(client.call, "DIE", "x")
    assert not alive(stray)
    stray = client.call("DETACH")
    site.run("shutdown")
    assert not alive(stray)
