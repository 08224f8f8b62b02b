"""Calls that are in flight when the supervisor is killed."""

import asyncio
import os
import signal
import threading
from collections import Counter

import msgpack
import psutil
import pytest
import zmq
from support.domains import failure, kill, verdict, wait_for

import poolmgr
from poolmgr.client import connection, reconnection

pytestmark = pytest.mark.transports

STEPS = """
from lab import *

@poolmgr.service
def FRONT(gate):
    HOLD(gate)
    return poolmgr.Forward("BACK", f"{gate}-back")

@poolmgr.service
def NESTED(gate):
    note("ran", f"{gate}-outer")
    return client.call("WAIT", gate)

@poolmgr.service
def FAIL(gate):
    HOLD(gate)
    raise poolmgr.ServiceFailure("no", rcode=7)

@poolmgr.service
def ITEMS(count):
    yield from range(count)
"""


@pytest.fixture(scope="module")
def client(shared):
    shared.write("steps.py", STEPS)
    return shared.boot(
        """
        steps RQADDR=Q CLOPT="-s HOLD,MARK,SEEN,ITEMS,ECHO"
        steps RQADDR=MORE MIN=2 MAXDISPATCHTHREADS=4 CLOPT="-s FRONT,NESTED,FAIL -s BACK:MARK -s WAIT:HOLD"
        """
    )


def kill_supervisor(site):
    kill(site.status()["pid"])


def test_waiting_calls_keep_their_order_priority_and_deadline(shared, client):
    (held,) = shared.hold(client, "order")
    names = [f"order{number}" for number in range(200)]
    queued = [client.submit("MARK", name) for name in names]
    urgent, late = (
        client.submit("MARK", "order-urgent", priority=90),
        client.submit("MARK", "late", timeout=2),
    )
    cancelled, stream, items = client.submit("MARK", "cancelled"), client.stream("ITEMS", 3), []
    reader = threading.Thread(target=items.extend, args=[stream])
    reader.start()
    client.send("MARK", "lost")
    wait_for(lambda: shared.queue()["depth"] == 205)
    kill_supervisor(shared)
    assert cancelled.cancel()
    assert verdict(late.result) == ("TPETIME", "not_run")
    shared.write("order")
    assert held.result() and urgent.result() and [each.result() for each in queued] == names
    reader.join()
    assert (items, shared.journal()) == ([0, 1, 2], ["order", "order-urgent", *names])
    assert "1 waiting send(s) were lost" in shared.events("sends_lost")[-1]["message"]


def test_forwards_nested_calls_and_errors_go_on_through_two_kills(shared, client):
    front, nested, failing = (client.submit(name, "steps") for name in ("FRONT", "NESTED", "FAIL"))
    wait_for(lambda: shared.journal().count("steps") == 3)
    kill_supervisor(shared)
    kill_supervisor(shared)
    shared.write("steps")
    error = failure(failing.result)
    assert (error.code, error.outcome, error.data, error.rcode) == ("TPESVCFAIL", "failed", "no", 7)
    assert front.result() == "steps-back" and nested.result() in shared.pids()
    ran = Counter(shared.journal())
    assert (ran["steps"], ran["steps-back"], ran["steps-outer"]) == (3, 1, 1)


def test_quick_calls_of_threads_and_tasks_all_run_once(shared, client):
    names = [f"quick{number}" for number in range(3000)]

    async def tasks(own):
        async with poolmgr.AsyncClient(shared.home.address) as other:
            return [name async for name in other.map("MARK", own)]

    def kill_midway(own):
        for number, name in enumerate(own):
            if number % 700 == 699:
                kill_supervisor(shared)
            yield name

    results = []
    thread = threading.Thread(target=lambda: results.extend(asyncio.run(tasks(names[1500:]))))
    thread.start()
    assert list(client.map("MARK", kill_midway(names[:1500]))) == names[:1500]
    thread.join()
    ran = [name for name in shared.journal() if name.startswith("quick")]
    assert results == names[1500:] and sorted(ran) == sorted(names)
    assert [name for name in ran if int(name[5:]) < 1500] == names[:1500]


def test_a_client_keeps_only_so_much(shared, client, monkeypatch):
    monkeypatch.setattr(connection, "MAX_KEPT", 2_500_000)
    shared.hold(client, "large")
    pending = [client.submit("SEEN", [f"large{number}", b"x" * 10**6]) for number in range(5)]
    wait_for(lambda: shared.queue()["depth"] == 5)
    kill_supervisor(shared)
    assert [verdict(each.result) for each in pending[3:]] == [("TPESYSTEM", "not_run")] * 2
    shared.write("large")
    assert [each.result() for each in pending[:3]] == [None] * 3
    assert shared.journal("seen") == ["large0", "large1", "large2"]


def test_the_supervisor_keeps_no_send_that_has_ended(shared, client):
    supervisor, done = psutil.Process(shared.status()["pid"]), shared.queue()["done"]
    before = supervisor.memory_info().rss
    for number in range(1, 11):
        client.send("ECHO", bytes(10**7))
        wait_for(lambda: shared.queue()["done"] == done + number)  # noqa: B023
    assert supervisor.memory_info().rss - before < 5 * 10**7


def test_calls_end_truthfully_if_no_supervisor_returns(shared, client, monkeypatch):
    monkeypatch.setattr(reconnection, "RESUME_LIMIT", 1)
    (held,), status = shared.hold(client, "alone"), shared.status()
    os.kill(status["watchdog"], signal.SIGSTOP)
    try:
        kill(status["pid"])
        wait_for(lambda: not held.done() and "poolmgr-reconnect" in {it.name for it in threading.enumerate()})
        unsent = client.submit("MARK", "unsent")
        assert verdict(held.result) == ("TPESYSTEM", "unknown")
        assert verdict(unsent.result) == ("TPESYSTEM", "not_run")
    finally:
        os.kill(status["watchdog"], signal.SIGCONT)
    shared.write("alone")
    assert client.call("ECHO", 1) == 1 and "unsent" not in shared.journal()


def test_a_plain_client_can_resume_its_own_session_and_no_other(shared, client):
    def ask(socket, header, data=None):
        socket.send(msgpack.packb({"v": 1, "data": msgpack.packb(data)} | header))
        assert socket.poll(30_000)
        return msgpack.unpackb(socket.recv())

    def connect():
        socket = zmq.Context.instance().socket(zmq.DEALER)
        socket.linger = 0
        socket.connect(shared.home.address)
        return socket

    call = {"id": 1, "service": "MARK"}
    with connect() as first, connect() as thief:
        secret = ask(first, {"op": "join", "session": True})["session"]
        assert ask(first, call, "plain")["ok"] and len(secret) == 16
        assert not ask(thief, {"op": "join", "session": secret})["resumed"]
        assert ask(first, {"id": "text", "service": "ECHO"})["code"] == "TPEPROTO"
        for bad in ({"op": "got", "ids": [[]]}, {"op": "many"}, call | {"again": "now"}):
            assert ask(first, bad)["code"] == "TPEPROTO"
        kill_supervisor(shared)
    with connect() as second, connect() as thief:
        assert not ask(thief, {"op": "join", "session": bytes(16)})["resumed"]
        assert ask(thief, call | {"again": 1}, "stolen")["outcome"] == "unknown"
        assert ask(second, {"op": "join", "session": secret})["resumed"]
        assert msgpack.unpackb(ask(second, call | {"again": 1}, "twice")["data"]) == "plain"
    assert {"stolen", "twice"}.isdisjoint(shared.journal())
