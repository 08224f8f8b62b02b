import asyncio

import msgpack
import pytest
import zmq
from support.domains import failure

import poolmgr
from poolmgr.wire.headers import traceparent

TRACE = f"00-{'a1' * 16}-{'b2' * 8}-01"
SPAN = TRACE.replace("b2", "c3")
SERVER = """
import os

import poolmgr


def own():
    request = poolmgr.current_request()
    return [request.id, request.root, request.traceparent]


@poolmgr.service
def STEP(steps):
    match steps:
        case []:
            return [own()]
        case ["forward", *rest]:
            return poolmgr.Forward("STEP", rest)
        case ["raise"]:
            raise ValueError("no")
        case ["die"]:
            os._exit(3)
        case [span, *rest]:
            with poolmgr.Client() as client, poolmgr.trace(span):
                return [own(), *client.call("STEP", rest)]
"""


@pytest.fixture(scope="module")
def client(shared):
    shared.write("steps.py", SERVER)
    return shared.boot("steps RQADDR=Q MIN=3")


def test_the_root_and_the_trace_follow_calls_and_forwards(client):
    with poolmgr.trace(TRACE):
        chain = client.call("STEP", [None, "forward", SPAN])
    ids, roots, traces = zip(*chain, strict=True)
    assert len(set(ids)) == 3 and set(roots) == {ids[0]} and traces == (TRACE, TRACE, SPAN)
    ((number, root, trace),) = client.call("STEP", [])
    assert (root, trace) == (number, None)


def test_each_task_has_its_own_trace(shared, client):
    async def traced(caller, value):
        with poolmgr.trace(value):
            await asyncio.sleep(0)
            return (await caller.call("STEP", []))[0][2]

    async def both():
        async with poolmgr.AsyncClient(shared.home.address) as caller:
            return await asyncio.gather(*(traced(caller, value) for value in (TRACE, "junk", SPAN)))

    assert asyncio.run(both()) == [TRACE, None, SPAN]


@pytest.mark.parametrize(("step", "kind"), [("raise", "service_error"), ("die", "request_lost")])
def test_events_name_the_request(shared, client, step, kind):
    earlier = len(shared.events())
    with poolmgr.trace(TRACE):
        failure(client.call, "STEP", [None, step])
    inner, outer = [event for event in shared.events()[earlier:] if "request" in event]
    assert (inner["event"], inner["traceparent"], outer["traceparent"]) == (kind, TRACE, TRACE)
    assert inner["request"] != inner["root"] == outer["root"] == outer["request"]


def test_the_commands_take_and_show_a_trace(shared, client):
    shared.run("call", "NONE", "--traceparent", SPAN, status=1)
    assert f"(traceparent={SPAN})" in shared.run("logs").stdout
    assert "00-" in shared.run("call", "STEP", "--traceparent", "junk", status=2).stderr


def test_only_a_valid_traceparent_counts():
    later = f"01{TRACE[2:]}-more"
    assert [traceparent(value) for value in (TRACE, later)] == [TRACE, later]
    bad = (TRACE.upper(), f"ff{TRACE[2:]}", f"{TRACE}-more", f"{TRACE}\n", f"{later}\x1b", TRACE.encode(), 1)
    assert not any(map(traceparent, (*bad, TRACE.replace("a1", "00"), TRACE.replace("b2", "00"))))


def test_an_error_names_the_request_as_the_log_does(shared, client):
    with zmq.Context.instance().socket(zmq.REQ) as socket:
        socket.linger, socket.rcvtimeo = 0, 20_000
        socket.connect(shared.home.address)
        header = {"v": 1, "service": "STEP", "traceparent": "junk", "root": 5}
        socket.send_multipart([msgpack.packb(header), msgpack.packb(["raise"])])
        reply = msgpack.unpackb(socket.recv_multipart()[0])
    event = shared.events("service_error")[-1]
    assert reply["request"] == event["request"] == event["root"] and "traceparent" not in event
