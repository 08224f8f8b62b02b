"""Threaded servers, conversations and routed calls, on real processes."""

import pytest
from support.domains import failure, kill, verdict, wait_for

pytestmark = pytest.mark.transports

TALKER = """
import os

import poolmgr


@poolmgr.service
def SUM(start):
    talk = poolmgr.conversation()
    while not talk.my_turn:
        start += talk.receive()
    for step in range(3):
        talk.send(start + step)
    return os.getpid()


@poolmgr.service
def LISTEN():
    talk = poolmgr.conversation()
    while True:
        try:
            talk.send(os.getpid(), give=True) if talk.my_turn else talk.receive()
        except poolmgr.CallError:
            continue
        except EOFError:
            return open("hung-up", "w").close()
"""
BRANCH = """
import os
import time

import poolmgr


@poolmgr.service
async def WHERE():
    return os.environ["POOLMGR_GROUP"]


@poolmgr.on_reload
def reread():
    open("reread", "w").close()


@poolmgr.service
def AFTER_RELOAD():
    open("waiting", "w").close()
    while not os.path.exists("reread"):
        time.sleep(0.01)
    with poolmgr.Client() as client:
        return client.call("WHERE", route=1)


@poolmgr.service
def ONWARD(account):
    return poolmgr.Forward("WHERE", route=account)
"""


@pytest.fixture(scope="module")
def client(shared):
    shared.write("talker.py", TALKER)
    shared.write("branch.py", BRANCH)
    return shared.boot(
        """
        lab RQADDR=Q MAX=2 MAXDISPATCHTHREADS=3 CLOPT="-A -p 1,100ms:0,0"
        lab RQADDR=WIDE MAX=2 MAXDISPATCHTHREADS=16 TARGETWAIT=50ms CLOPT="-s HOLD16:HOLD"
        talker RQADDR=TALK CONV=Y
        branch SRVGRP=N MAXDISPATCHTHREADS=3
        branch SRVGRP=S
        """,
        services='WHERE ROUTING=R\n*ROUTING\nR FIELD=ACCOUNT BUFTYPE=FML32 RANGES="1-9:N,*:S"',
    )


def test_threads_run_side_by_side_and_their_pool_spawns_and_decays(shared, client):
    first = shared.hold(client, "a", "b", "c")
    assert len(shared.pids(queue="Q")) == 1
    assert (
        shared.run("status").stdout.count(" 3/3 ") == 2
        and "3/3 slots in use" in shared.run("why", "Q").stdout
    )
    fourth = shared.hold(client, "d")
    assert len(shared.pids(queue="Q")) == 2
    for gate in "abcd":
        shared.write(gate)
    assert len({pending.result() for pending in first}) == 1 and fourth[0].result()
    assert list(client.map("ECHO", range(500))) == list(range(500))
    wait_for(lambda: len(shared.pids(queue="Q")) == 1)


def test_targetwait_counts_threads(shared, client):
    shared.hold(client, *["long"] * 3, service="HOLD16")
    shared.hold(client, *["short"] * 14, service="HOLD16")
    assert len(shared.pids(queue="WIDE")) == 2
    shared.write("short")
    wait_for(lambda: len(shared.pids(queue="WIDE")) == 1)
    shared.write("long")


def test_a_threaded_servers_death_costs_what_its_threads_were_running(shared, client):
    wait_for(lambda: len(shared.pids(queue="Q")) == 1)
    held = shared.hold(client, "e", "f")
    kill(*shared.pids(queue="Q"))
    assert [verdict(pending.result) for pending in held] == [("TPESVCERR", "unknown")] * 2
    assert client.call("ECHO", 1) == 1


def test_a_threaded_server_outlives_its_supervisor_and_finishes_its_work(shared, client):
    wait_for(lambda: len(shared.pids(queue="Q")) == 1)
    shared.hold(client, "g")
    pids = shared.pids(queue="Q")
    kill(shared.status()["pid"])
    wait_for(lambda: [server["service"] for server in shared.servers(queue="Q")] == ["HOLD"])
    shared.write("g")
    wait_for(lambda: all(server["state"] == "idle" for server in shared.servers()))
    shared.hold(client, "h", "i", "j")
    assert shared.pids(queue="Q") == pids
    for gate in "hij":
        shared.write(gate)


def test_a_reload_leaves_a_threaded_server_its_threads(shared, client):
    pending = client.submit("AFTER_RELOAD")
    wait_for((shared.folder / "waiting").exists)
    shared.run("reload")
    assert pending.result() == "N"


def test_a_conversation(client):
    with client.connect("SUM", 10) as talk:
        assert verdict(talk.receive) == ("TPEPROTO", "not_run")
        talk.send(1)
        talk.send(2, give=True)
        assert [talk.receive() for _ in range(3)] == [13, 14, 15]
        with pytest.raises(EOFError):
            talk.receive()
        assert talk.result() > 0
    assert verdict(client.connect, "ECHO") == verdict(client.call, "SUM") == ("TPENOENT", "not_run")


def test_each_side_of_a_conversation_hears_of_the_others_end(shared, client):
    with client.connect("LISTEN", give=True) as talk:
        talk.receive()
        with client.connect("LISTEN", give=True) as waiting:
            assert "no server has taken it" in failure(waiting.receive, 0.05).message
    wait_for((shared.folder / "hung-up").exists)
    with client.connect("LISTEN", give=True) as talk:
        kill(talk.receive())
        assert verdict(talk.result) == ("TPESVCERR", "unknown")
        with pytest.raises(EOFError):
            talk.send("anyone?")


def test_a_conversation_ends_with_its_callers_connection_or_its_supervisor(shared, client):
    hung_up = shared.folder / "hung-up"
    for ending in ("caller", "supervisor"):
        hung_up.unlink(missing_ok=True)
        own = shared.client()
        own.connect("LISTEN", give=True).receive()
        own.close() if ending == "caller" else kill(shared.status()["pid"])
        wait_for(hung_up.exists)


def test_a_call_a_forward_and_the_command_give_the_value_to_route_by(shared, client):
    assert [client.call("WHERE", route=5), client.call("ONWARD", 5), client.call("ONWARD", "x")] == list(
        "NNS"
    )
    assert shared.run("call", "WHERE", "--route", "7").stdout == "N\n"
    assert (verdict(client.call, "WHERE"), verdict(client.call, "ONWARD")) == (
        ("TPEINVAL", "not_run"),
        ("TPEINVAL", "failed"),
    )
    with pytest.raises(ValueError, match="'route' must be"):
        client.call("WHERE", route=[1])
