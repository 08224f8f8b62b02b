"""Peers written from docs/protocol.md alone."""

import os
import re
import signal
import sys

import msgpack
import pytest
import zmq
from support.domains import REPOSITORY, kill, verdict, wait_for
from support.ports import free_port

pytestmark = pytest.mark.transports

SNIPPET = re.search(r"```python\n(.*?)```", (REPOSITORY / "docs/protocol.md").read_text(), re.DOTALL)[1]

FOREIGN = f"""#!{sys.executable}
import os, sys, msgpack, zmq
socket = zmq.Context().socket(zmq.DEALER)
socket.routing_id = os.environ["POOLMGR_IDENTITY"].encode()
socket.connect(os.environ["POOLMGR_ADDRESS"])
def send(data=None, **header):
    socket.send_multipart([msgpack.packb(header), msgpack.packb(data)])
ready = dict(op="ready", v=1, services=["ARGS", "FAIL", "PASS", "GARBLE"])
send(**ready)
while True:
    header, data = map(msgpack.unpackb, socket.recv_multipart())
    if header["op"] == "stop":
        break
    elif header["op"] == "ping":
        send(**ready)
    elif header["service"] == "ARGS":
        send([data, *sys.argv[1:]], op="reply", attempt=header["attempt"])
    elif header["service"] == "FAIL":
        send(op="error", attempt=header["attempt"], code="TPESVCFAIL", rcode=3)
    elif header["service"] == "PASS":
        send(data, op="forward", attempt=header["attempt"], service="ARGS")
    else:
        send(op="reply", attempt="the last one")
"""


def documented_call(kind="REQ"):
    names = {}
    exec(SNIPPET.replace("zmq.REQ", f"zmq.{kind}"), names)
    return names["call"]


@pytest.fixture(scope="module")
def address(shared):
    address = f"tcp://127.0.0.1:{free_port()}"
    shared.boot("lab RQADDR=Q", f'LISTEN "{address}"')
    return address


@pytest.fixture
def dealer(address):
    with zmq.Context.instance().socket(zmq.DEALER) as socket:
        socket.linger, socket.rcvtimeo = 0, 20_000
        socket.connect(address)
        yield socket


def send(socket, data=None, **header):
    socket.send_multipart([msgpack.packb({"v": 1, **header}), msgpack.packb(data)])


def receive(socket):
    return [msgpack.unpackb(frame) for frame in socket.recv_multipart()]


@pytest.mark.parametrize("kind", ["REQ", "DEALER"])
def test_the_documented_client_works(shared, address, kind):
    call = documented_call(kind)
    assert call(address, "ECHO", {1: "one"}) == call(shared.home.address, "ECHO", {1: "one"}) == {1: "one"}
    with pytest.raises(RuntimeError, match=r"TPENOENT \(not_run\)"):
        call(address, "NOPE", None)


def test_what_the_documented_client_gave_up_on_never_runs(site):
    call, address = documented_call(), f"ipc://{site.root}/fixed.sock"
    with pytest.raises(TimeoutError):
        call(address, "MARK", "before-boot", timeout=0)
    site.boot("lab", f'LISTEN "{address}"')
    supervisor = site.status()["pid"]
    os.kill(supervisor, signal.SIGSTOP)
    with pytest.raises(TimeoutError):
        call(address, "MARK", "while-paused", timeout=0.1)
    os.kill(supervisor, signal.SIGCONT)
    assert [call(address, "MARK", "later")] == site.journal()


def test_a_dealer_has_several_requests_out_and_cancels_one(shared, dealer):
    send(dealer, "dealing", service="HOLD", id="first")
    send(dealer, "cancelled", service="MARK", id=2)
    send(dealer, "sent", service="MARK", id=b"3", op="send")
    send(dealer, op="cancel", id=2)
    assert receive(dealer) == [{"v": 1, "id": b"3", "ok": True}, None]
    assert {"id": 2, "code": "TPEBADDESC", "outcome": "not_run"}.items() <= receive(dealer)[0].items()
    shared.write("dealing")
    reply, pid = receive(dealer)
    assert (reply["id"], [pid]) == ("first", shared.pids()) and reply["time"] > 0 and reply["wait"] == 0


def test_data_may_ride_in_the_header(dealer):
    dealer.send(msgpack.packb({"v": 1, "service": "ECHO", "data": msgpack.packb("small")}))
    (reply,) = receive(dealer)
    assert msgpack.unpackb(reply["data"]) == "small"


GOOD = {"v": 1, "service": "MARK"}


@pytest.mark.parametrize(
    "frames",
    [
        [b""],
        [b"hello"],
        [b"\xc1"],
        [b"\x91" * 5000],
        [b"\x81\x90\x01"],
        [bytes(70_000)],
        [b"a", b"b", b"c"],
        [b"x"] * 100,
        *(
            [msgpack.packb(GOOD | change)]
            for change in (
                {"v": 2},
                {"v": [1]},
                {"op": "shutdown"},
                {"op": {}},
                {"op": "ready", "services": ["MARK"]},
                {"op": "reply", "attempt": 1},
                {"service": None},
                {"service": "x" * 256},
                {"id": [1]},
                {"priority": 0},
                {"priority": True},
                {"timeout": "soon"},
                {"timeout": float("nan")},
                {"data": "text"},
            )
        ),
    ],
    ids=lambda frames: repr(frames)[-30:],
)
def test_a_malformed_message_gets_an_error_and_harms_nobody(dealer, frames):
    dealer.send_multipart(frames)
    assert {"ok": False, "code": "TPEPROTO", "outcome": "not_run"}.items() <= receive(dealer)[0].items()
    send(dealer, "fine", service="ECHO")
    assert receive(dealer)[1] == "fine"


def test_a_payload_that_is_not_msgpack_or_too_large_does_not_run(shared, dealer):
    pids = shared.pids()
    for payload, code in ((b"\xc1", "TPEITYPE"), (b"", "TPEITYPE"), (bytes(65 * 2**20), "TPELIMIT")):
        dealer.send_multipart([msgpack.packb(GOOD), payload])
        assert {"code": code, "outcome": "not_run"}.items() <= receive(dealer)[0].items()
    assert shared.pids() == pids


def test_a_server_in_another_language(site):
    site.write("foreign", FOREIGN).chmod(0o755)
    client = site.boot('foreign CLOPT="-A -- one two"')
    assert client.call("ARGS", 0) == client.call("PASS", 0) == [0, "one", "two"]
    assert verdict(client.call, "FAIL") == ("TPESVCFAIL", "failed")
    pids = site.pids()
    kill(site.status()["pid"])
    assert site.settled(1) == pids
    assert verdict(client.call, "GARBLE") == ("TPESVCERR", "unknown")
    assert "broke the protocol: 'attempt'" in wait_for(lambda: site.events("kill"))[0]["message"]
    site.settled(1)
    site.run("shutdown")
    assert "exited with status 0" in site.events("stopped")[-1]["message"]
