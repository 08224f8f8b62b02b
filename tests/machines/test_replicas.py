"""Replicas share their load, and go on through the loss of machines and of NATS."""

import asyncio
import contextlib
import itertools
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import machines
from support.domains import REPOSITORY, failure, kill, verdict, wait_for
from support.ports import free_port

import poolmgr
from bench.programs import find
from poolmgr.bridge.loopback import nats_server
from poolmgr.testing import Domain


def configure(site, nats, servers="lab RQADDR=Q", services="", resources=""):
    site.configure(servers, f'DOMAINID "{site.root.name}"\nNATS "{nats}"\n{resources}', services)


def where(machine):
    return machine.client.call("ENV", "POOLMGR_MACHINE")


@pytest.mark.transports
def test_a_request_runs_here_or_else_where_a_server_becomes_free(site, nats):
    configure(site, nats)
    a, b = machines.boot(site, "a", "b")
    assert {where(a) for _ in range(20)} == {"a"}
    held = site.hold(a.client, "first")
    assert where(a) == "b"
    held += site.hold(b.client, "second")
    waiting = a.client.submit("ENV", "POOLMGR_MACHINE")
    wait_for(lambda: b.status()["queues"][0]["elsewhere"] == 1)
    assert "on machine a: servers 1 (MIN=1, MAX=1), 1 busy, and 1 waiting" in b.run("why", "Q").stdout
    site.write("second")
    assert waiting.result() == "b"
    site.write("first")
    assert len({it.result() for it in held}) == 2


def test_load_at_one_machine_grows_every_pool(site, nats):
    configure(site, nats, 'lab RQADDR=Q MAX=3 CLOPT="-A -p 1,60:2,0.2"')
    a, b = machines.boot(site, "a", "b")
    calls = [a.client.submit("HOLD", "gate") for _ in range(12)]
    wait_for(lambda: len(site.journal()) == 6)
    assert [it.status()["queues"][0]["busy"] for it in (a, b)] == [3, 3]
    site.write("gate")
    assert len({call.result() for call in calls}) == 6


def test_the_calls_of_a_lost_machine_are_unknown_or_retried(site, nats):
    configure(site, nats, 'lab RQADDR=Q MIN=2 CLOPT="-A -s AGAIN:HOLD"', "AGAIN RETRIES=1")
    a, b = machines.boot(site, "a", "b")
    here = site.hold(a.client, "here", "here")
    (once,), (again,) = site.hold(a.client, "once"), site.hold(a.client, "again", service="AGAIN")
    wait_for(lambda: a.status()["machines"][1]["queues"][0]["busy"] == 2)
    waiting = a.client.submit("MARK", "waiting")
    b.kill()
    assert verdict(once.result) == ("TPESYSTEM", "unknown")
    wait_for(lambda: a.states() == {"a": "up", "b": "lost"})
    site.write("here"), site.write("again")
    assert all(call.result() for call in (*here, again, waiting))
    assert sorted(site.journal()) == ["again", "again", "here", "here", "once", "waiting"]
    machines.boot(site, "b")
    wait_for(lambda: a.states() == {"a": "up", "b": "up"})


@pytest.mark.parametrize(
    "victim", ["sender's supervisor", "runner's supervisor", "sender's bridge", "runner's bridge"]
)
def test_a_kill_of_one_process_runs_nothing_twice(site, nats, victim):
    configure(site, nats)
    a, b = machines.boot(site, "a", "b")
    here, there = *site.hold(a.client, "here"), *site.hold(a.client, "there")
    machine = a if "sender" in victim else b
    kill(machine.bridge() if "bridge" in victim else machine.status()["pid"])
    if "bridge" in victim:
        assert failure(there.result).outcome == "unknown"
    site.write("there")
    assert "bridge" in victim or there.result()
    assert where(a) == "b"
    site.write("here")
    assert here.result() and site.journal() == ["here", "there"]


def test_without_nats_each_machine_serves_its_own_and_nothing_runs_later(site):
    port = free_port()
    servers = 'lab SRVGRP=A CLOPT="-s ECHO"\nlab SRVGRP=B CLOPT="-s MARK"\n*MACHINES\nx LMID=a\ny LMID=b'
    configure(site, f"nats://127.0.0.1:{port}", f"{servers}\n*GROUPS\nA LMID=a\nB LMID=b")
    with nats_server(find("nats-server"), port=port):
        a, _ = machines.boot(site, "a", "b")
        assert a.client.call("MARK", "before")
    wait_for(lambda: a.states()["b"] == "lost")
    error = failure(a.client.call, "MARK", "during")
    assert error.outcome == "not_run" and "only on another machine" in error.message
    assert a.client.call("ECHO", 1) == 1 and "other machines cannot be reached" in a.run("status").stdout
    with nats_server(find("nats-server"), port=port):
        wait_for(lambda: a.states()["b"] == "up")
        assert a.client.call("MARK", "after")
        assert site.journal() == ["before", "after"] and not a.status()["warnings"]


def test_a_machine_boots_while_nats_is_down(site):
    configure(site, f"nats://127.0.0.1:{free_port()}")
    (a,) = machines.boot(site, "a")
    assert where(a) == "a" and "Connection refused" in a.status()["warnings"][0]


def test_a_rolling_deploy_fails_no_call(site, nats):
    configure(site, nats, "lab RQADDR=Q MIN=2")
    running = machines.boot(site, "a", "b")
    client, done, numbers = (
        site.client([it.home.address for it in running]),
        threading.Event(),
        itertools.count(),
    )

    def call():
        answered = []
        while not done.is_set():
            answered.append(client.call("MARK", next(numbers)))
            client.call("SLEEP", 0.02)
        return answered

    with ThreadPoolExecutor(6) as threads:
        callers = [threads.submit(call) for _ in range(6)]
        try:
            for machine in running:
                machine.run("shutdown")
                machines.boot(site, machine.name)
        finally:
            done.set()
        answered = sorted(number for caller in callers for number in caller.result())
    assert answered and sorted(map(int, site.journal())) == answered


@pytest.mark.transports
def test_new_calls_move_at_once_while_a_stopping_machine_finishes_the_old(site, nats):
    configure(site, nats)
    a, b = machines.boot(site, "a", "b")
    addresses = [a.home.address, b.home.address]
    client = site.client(addresses)
    events = client.subscribe("news")
    client.publish("news", 1)
    assert events.get(10).data == 1
    (held,) = site.hold(client, "gate")

    async def scenario():
        async with poolmgr.AsyncClient(addresses) as other:
            await other.call("ENV", "HOME")
            shutdown = site.start("shutdown", "--machine", "a")
            wait_for(lambda: a.status()["state"] == "stopping")
            assert await asyncio.gather(*(other.call("MARK", n) for n in range(200))) == list(range(200))
            return shutdown

    shutdown = asyncio.run(scenario())
    assert [it.result() for it in [client.submit("MARK", n) for n in range(200, 400)]] == list(
        range(200, 400)
    )
    assert not held.done()
    site.write("gate")
    assert held.result() and shutdown.communicate()[0].startswith("machine a of ")
    assert sorted(map(int, site.journal()[1:])) == list(range(400))

    def arrives():
        client.publish("news", 2)
        with contextlib.suppress(TimeoutError):
            return events.get(0.1)

    assert wait_for(arrives) == ("news", 2, 0)


def test_a_shutdown_admits_the_nested_calls_that_come_back(site, nats):
    servers = 'lab SRVGRP=A MIN=2 RQADDR=Q CLOPT="-s NEST,ECHO"\nlab SRVGRP=B CLOPT="-s MID:NEST"'
    configure(site, nats, f"{servers}\n*MACHINES\nx LMID=a\ny LMID=b\n*GROUPS\nA LMID=a\nB LMID=b")
    a, b = machines.boot(site, "a", "b")
    call = a.client.submit("NEST", [None, "MID", ["gate", "ECHO", 7]])
    wait_for(site.journal)
    shutdown = site.start("shutdown", "--machine", "a")
    wait_for(lambda: a.status()["state"] == "stopping")
    assert failure(b.client.call, "ECHO").outcome == "not_run"
    site.write("gate")
    assert call.result() == 7 and shutdown.wait(30) == 0


def test_a_client_with_several_addresses_leaves_a_dead_machine(site, nats):
    configure(site, nats)
    a, b = machines.boot(site, "a", "b")
    client = site.client([f"tcp://127.0.0.1:{free_port()}", a.home.address, b.home.address])
    (held,) = site.hold(client, "gate")
    a.kill()
    assert verdict(held.result) == ("TPESYSTEM", "unknown")
    assert client.call("ENV", "POOLMGR_MACHINE") == "b" and site.journal() == ["gate"]
    b.kill()
    assert failure(client.call, "ECHO").message.count("no domain is running") == 3
    with pytest.raises(ValueError, match="one or more addresses"):
        poolmgr.Client([])


def test_names_and_domains_are_kept_apart(site, nats):
    configure(site, nats)
    (a,) = machines.boot(site, "a")
    with pytest.raises(poolmgr.Error, match="another machine named a is running"):
        Domain(site.file, nats=nats, machine="a")
    site.write("other.ubb", site.file.read_text().replace(site.root.name, f"{site.root.name}2"))
    site.write("edited.ubb", site.file.read_text().replace("RQADDR=Q", "RQADDR=Q MAX=2"))
    with Domain(site.folder / "other.ubb", nats=nats, machine="x"), Domain(site.file) as alone:
        with Domain(site.folder / "edited.ubb", nats=nats, machine="b"):
            wait_for(lambda: a.status()["warnings"] == ["machine b has a different .ubb file"])
            assert a.states() == {"a": "up", "b": "up"} and alone.status()["machines"] == []
        wait_for(lambda: a.states() == {"a": "up"})


def test_tls_and_credentials(site):
    options = machines.secured(site.folder, "127.0.0.1")
    with nats_server(find("nats-server"), *options, port=(port := free_port())):
        configure(site, f"tls://shop:$SECRET@127.0.0.1:{port}", resources='NATSCA "ca.pem"')
        refused = site.run("boot", "app.ubb", status=1, env=site.env | {"SECRET": "wrong2x"})
        assert "Authorization" in refused.stderr
        for keyword in ("NATSCREDS", "NATSCA"):
            site.write("bad.ubb", site.file.read_text().replace('NATSCA "ca.pem"', f'{keyword} "lab.py"'))
            assert (
                f"{keyword}: " in site.run("boot", "bad.ubb", status=1, env=site.env | {"SECRET": "x"}).stderr
            )
        a, _ = machines.boot(site, "a", "b", SECRET="hunter2x")
        shown = refused.stderr + a.run("status", "--json").stdout + a.run("unload").stdout
    logs = "".join(it.read_text() for it in (site.folder / ".poolmgr").rglob("*") if it.is_file())
    assert "hunter2x" not in logs + shown and "wrong2x" not in logs + shown


def test_a_file_of_credentials(site):
    with nats_server(find("nats-server"), *machines.with_accounts(site.folder)) as url:
        configure(site, url)
        assert "Authorization" in site.run("boot", "app.ubb", status=1).stderr
        configure(site, url, resources='NATSCREDS "shop.creds"')
        a, _ = machines.boot(site, "a", "b")
        assert a.states() == {"a": "up", "b": "up"}


def test_durable_messages_outlast_their_machine(site, nats, postgresql):
    configure(site, nats, services="MARK DURABLE=Y", resources=f'DATABASE "{postgresql.create()}"')
    a, _ = machines.boot(site, "a", "b")
    for number in range(20):
        a.client.send("MARK", number, delay=2)
    a.kill()
    wait_for(lambda: sorted(map(int, site.journal())) == list(range(20)))


def test_each_replica_has_a_batch_agent_of_its_own_name(site, nats, postgresql):
    site.write("batch.yaml", f"database: {postgresql.create()}\nprocesses:\n  TRUE_: {{command: ['true']}}\n")
    configure(site, nats, '"poolmgr.batch.agent"\n"poolmgr.batch.runner" RQADDR=RUN')
    machines.boot(site, "a", "b")
    for name in "ab":
        site.run("job", "submit", "TRUE_", "--agent", name, "--wait", "--machine", "a")
    configure(site, nats, '"poolmgr.batch.agent" CLOPT="-A -- -S X"')
    result = site.run("check", "app.ubb")
    assert "every replica would have an agent X" in result.stdout + result.stderr


def test_the_example(site, nats):
    for file in (REPOSITORY / "configs/sites").glob("*.*"):
        site.write(file.name, file.read_text().replace("nats://127.0.0.1:4222", nats))
    east, _ = machines.boot(site, "EAST", "WEST", file="sites.ubb")
    assert '"machine": "WEST"' in east.run("call", "--route", 7000, "--json", "BALANCE", 7000).stdout


def test_the_demo(site):
    path = os.pathsep.join([os.path.dirname(find("nats-server")), site.env["PATH"]])
    output = site.run("demo", "machines", env=site.env | {"PATH": path}).stdout
    assert "500 of 500 orders were answered" in output and "lost" in output and " 0 by" not in output
