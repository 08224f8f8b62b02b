"""Killing poolmgr's own processes."""

import contextlib
import json
import os
import shutil
import signal
import socket
from pathlib import Path

import psutil
import pytest
from support.domains import POOLMGR, alive, failure, kill, verdict, wait_for
from support.ports import free_port

from poolmgr import CallError
from poolmgr.runtime import linux

pytestmark = pytest.mark.transports


def test_servers_and_calls_outlive_the_supervisor(site):
    address = f"tcp://127.0.0.1:{free_port()}"
    client = site.boot("lab RQADDR=Q MIN=2", f'BLOCKTIME 1h LISTEN "{address}"')
    remote, pids = site.client(address), site.pids()
    held, queued = site.hold(client, "open", "open"), remote.submit("MARK", "queued")
    wait_for(lambda: site.queue()["depth"] == 1)
    kill(site.status()["pid"])
    wait_for(lambda: site.queue()["depth"] == 1)
    later = client.submit("MARK", "later")
    wait_for(lambda: site.queue()["depth"] == 2)
    assert [server["state"] for server in site.servers()] == ["busy", "busy"]
    site.write("open")
    assert sorted(each.result() for each in held) == pids
    assert (queued.result(), later.result(), site.settled(2)) == ("queued", "later", pids)
    assert sorted(site.journal()) == ["later", "open", "open", "queued"]
    assert "killed by SIGKILL; this one has adopted 2" in site.events("supervisor_restarted")[0]["message"]


def test_a_new_supervisor_keeps_what_was_applied_and_ignores_the_file(site):
    client = site.boot('lab RQADDR=Q MIN=1 MAX=3 CLOPT="-s ECHO"\nlab SRVGRP=HELD CLOPT="-s WHO"')
    site.run("set", "Q", "MIN=2")
    site.run("shutdown", "-g", "HELD")
    pids = site.settled(2)
    site.write("app.ubb", "nonsense")
    kill(site.status()["pid"])
    assert site.settled(2) == pids and site.queue()["min"] == 2
    assert "is stopped" in failure(client.call, "WHO").message


def test_a_server_that_dies_or_hangs_while_there_is_no_supervisor_is_replaced(site):
    client = site.boot("lab RQADDR=Q MIN=2", services="HOLD SVCTIMEOUT=2s")
    (hung,) = site.hold(client, "never")
    status, before = site.status(), site.pids()
    (idle,) = site.pids(state="idle")
    os.kill(status["watchdog"], signal.SIGSTOP)
    kill(status["pid"])
    kill(idle)
    os.kill(status["watchdog"], signal.SIGCONT)
    assert not set(site.settled(2)) & set(before)
    assert verdict(hung.result) == ("TPESVCERR", "unknown")


def test_a_hung_supervisor_is_replaced(site):
    client = site.boot("lab")
    supervisor, pids = site.status()["pid"], site.pids()
    client.call("ECHO")
    os.kill(supervisor, signal.SIGSTOP)
    assert client.call("ECHO", 1) == 1
    assert site.settled(1) == pids and not alive(supervisor)
    assert "did nothing for 10 s" in site.events("supervisor_restarted")[0]["message"]


def test_a_paused_supervisor_kills_no_server_that_finished_in_time(site):
    client = site.boot("lab", services="HOLD SVCTIMEOUT=2s")
    supervisor, pids = site.status()["pid"], site.pids()
    (pending,) = site.hold(client, "open")
    os.kill(supervisor, signal.SIGSTOP)
    site.write("open")
    assert verdict(client.call, "ECHO", timeout=3) == ("TPETIME", "unknown")
    os.kill(supervisor, signal.SIGCONT)
    assert [pending.result()] == site.pids() == pids


def test_the_watchdog_is_replaced_and_then_does_its_job(site):
    client = site.boot("lab")
    status, pids = site.status(), site.pids()
    kill(status["watchdog"])
    wait_for(lambda: site.status()["watchdog"] != status["watchdog"])
    kill(status["pid"])
    assert site.settled(1) == pids and client.call("ECHO", 1) == 1
    site.run("shutdown")
    assert site.processes() == []


@pytest.mark.parametrize("victim", ["template", "keeper"])
def test_a_killed_template_or_keeper_leaves_no_orphan(site, victim):
    site.write(
        "parent.py", "import subprocess\nfrom lab import *\nchild = subprocess.Popen(['sleep', '600'])"
    )
    client = site.boot("parent")
    server = psutil.Process(site.pids()[0])
    (child,) = server.children()
    kill({"keeper": server.parent(), "template": server.parent().parent()}[victim].pid)
    if victim == "template":
        assert client.call("WHO")["pid"] == server.pid
        failure(client.call, "DIE", "x")
    wait_for(lambda: not alive(server.pid) and not alive(child.pid))
    site.settled(1)


def test_boot_works_after_everything_was_killed_and_signals_no_stranger(site):
    site.boot("lab MIN=2")
    folder, processes = Path(site.home.folder), site.processes()
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)
    wait_for(lambda: not site.processes())
    assert (folder / "clients.sock").is_socket()
    # Nothing on disk names a process, so there is no pid to be mistaken about.
    assert json.loads((folder / "domain.json").read_text()).keys() == {"config", "name", "state_dir"}
    site.run("boot", "app.ubb")
    assert site.client().call("ECHO", 1) == 1
    stranger = linux.Process.of(os.getpid())
    assert stranger._replace(started=stranger.started - 1).open() is None


def test_servers_stop_when_supervisor_and_watchdog_are_both_killed(site):
    site.boot("lab MIN=2")
    status, pids = site.status(), site.pids()
    os.kill(status["watchdog"], signal.SIGSTOP)
    kill(status["pid"])
    kill(status["watchdog"])
    site.run("boot", "app.ubb")
    assert not any(map(alive, pids))


@pytest.mark.parametrize("command", ["boot", "shutdown", "restart"])
def test_a_command_outlasts_the_supervisor(site, command):
    site.configure('lab MIN=2 CLOPT="-- linger=go"')
    if command != "boot":
        site.run("boot", "app.ubb")
    site.write("slow")
    running = site.start(command, *{"boot": ["app.ubb"], "shutdown": [], "restart": ["lab"]}[command])
    wait_for(lambda: site.servers(state="starting") or site.servers(state="draining"))
    kill(site.status()["pid"])
    site.write("go")
    assert running.wait(30) == 0
    assert site.processes() == [] if command == "shutdown" else len(site.settled(2)) == 2


def test_a_stampede_that_takes_every_descriptor_costs_no_server_and_the_cause_is_logged(site):
    site.configure("lab")
    boot = site.start("boot", "app.ubb", program=["sh", "-c", 'ulimit -n 64 && exec "$@"', "sh", *POOLMGR])
    assert boot.wait() == 0
    pids, client = site.pids(), site.client()
    supervisor = psutil.Process(site.status()["pid"])
    with contextlib.ExitStack() as crowd:
        supervisor.suspend()
        for _ in range(80):
            crowd.enter_context(socket.socket(socket.AF_UNIX)).connect(site.home.clients)
        supervisor.resume()
        (event, *_) = wait_for(lambda: site.events("supervisor_restarted", "turned_away"))
    assert "raise `ulimit -Hn`" in event["message"]

    def answered():
        with contextlib.suppress(CallError):
            return client.call("WHO")

    assert [wait_for(answered)["pid"]] == pids


@pytest.mark.parametrize("victim", ["..", "clients.sock"])
def test_deleted_sockets_come_back_and_nothing_is_lost(site, victim):
    client = site.boot("lab RQADDR=Q")
    (pending,), path, pids = site.hold(client, "open"), Path(site.home.folder, victim).resolve(), site.pids()
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    wait_for(lambda: site.events("home_lost"))
    site.write("open")
    assert "already running" in site.run("boot", "app.ubb").stdout and [pending.result()] == pids
    assert site.client().call("ECHO", 1) == 1
    kill(site.status()["pid"])
    assert site.settled(1) == pids


def test_a_frozen_watchdog_does_not_hold_up_a_shutdown(site):
    site.boot("lab")
    os.kill(site.status()["watchdog"], signal.SIGSTOP)
    site.run("shutdown")
    assert site.processes() == []


def test_a_supervisor_that_cannot_start_says_why_and_can_be_shut_down(site):
    fault = """
        import os, sys

        def fail(event, _):
            if event == "socket.bind" and os.path.exists(os.path.dirname(__file__) + "/broken"):
                raise SystemExit("no more sockets")

        sys.addaudithook(fail)
    """
    site.env["PYTHONPATH"] = str(site.write("lib/sitecustomize.py", fault).parent)
    site.boot("lab")
    supervisor = site.status()["pid"]
    site.write("lib/broken")
    kill(supervisor)
    assert "no more sockets" in site.run("status", status=1).stderr
    site.run("shutdown")
