"""More work than a domain can do, and clients that do not read."""

import collections
import contextlib

import msgpack
import psutil
import pytest
import zmq
from support.domains import POOLMGR, failure, wait_for

from poolmgr import CallError
from poolmgr.supervisor.requests.replies import BACKLOG

pytestmark = pytest.mark.transports

MIB = 2**20


def test_a_queue_is_bounded_in_bytes(site):
    client = site.boot("lab RQADDR=Q MAXQUEUEBYTES=1M")
    site.hold(client, "never")
    client.send("ECHO", bytes(MIB - 100))
    error = failure(client.send, "ECHO", bytes(200))
    assert (error.code, error.outcome) == ("TPELIMIT", "not_run") and "MAXQUEUEBYTES" in error.message


def test_a_flood_is_refused_in_flat_memory_while_other_work_goes_on(site):
    client = site.boot('lab RQADDR=Q MAXQUEUE=100 CLOPT="-s HOLD,MARK"\nlab CLOPT="-s ECHO"')
    supervisor, codes, sizes = psutil.Process(site.status()["pid"]), collections.Counter(), []
    site.hold(client, "open")
    for _ in range(10):
        pending = [client.submit("MARK", "x" * 4000, timeout=0.2) for _ in range(1000)]
        assert client.call("ECHO", 1) == 1 and site.queue()["depth"] <= 100
        for each in pending:
            with contextlib.suppress(CallError):
                codes[failure(each.result).code] += 1
        sizes.append(supervisor.memory_info().rss)
    assert codes.keys() == {"TPELIMIT", "TPETIME"} and codes.total() == 10_000
    assert sizes[-1] - sizes[1] < 4 * MIB
    wait_for(lambda: site.queue()["depth"] == 0)
    site.write("open")
    assert client.call("MARK", "after") and site.journal() == ["open", "after"]
    wait_for(lambda: site.events("repeated"))
    assert len(site.events()) < 1000


def test_a_client_that_stops_reading_harms_only_itself(site):
    client = site.boot("lab RQADDR=Q MIN=2", "MAXREPLYBYTES 4M")
    with zmq.Context.instance().socket(zmq.DEALER) as deaf:
        deaf.linger, deaf.rcvhwm, deaf.sndhwm, deaf.rcvtimeo = 0, 1, 0, 20_000
        deaf.connect(site.home.address)
        for number in range(5000):
            deaf.send_multipart(
                [msgpack.packb({"v": 1, "service": "BYTES", "id": number}), msgpack.packb(10_000)]
            )
        wait_for(lambda: site.status()["replies"]["dropped"] and not site.queue()["depth"])
        wait_for(lambda: site.status()["replies"]["held_bytes"] <= 4 * MIB)
        assert [len(reply) for reply in client.map("BYTES", [5 * MIB] * 4)] == [5 * MIB] * 4
        replies = [msgpack.unpackb(deaf.recv_multipart()[0]) for _ in range(5000)]
    assert {reply["id"] for reply in replies} == set(range(5000))
    assert {reply.get("code") for reply in replies} == {None, "TPELIMIT"}
    assert site.status()["replies"]["held_bytes"] == 0


def test_a_client_that_only_reads_late_loses_nothing(site):
    client = site.boot("lab RQADDR=Q MIN=2")
    pending = [client.submit("BYTES", size) for size in [10] * 5000 + [5 * MIB] * 20]
    wait_for(lambda: site.queue()["done"] == len(pending))
    assert [len(each.result()) for each in pending] == [10] * 5000 + [5 * MIB] * 20


def test_a_client_that_sends_faster_than_it_reads_is_held_to_the_limit(site):
    site.boot("lab RQADDR=Q", "MAXREPLYBYTES 64K")
    message, dropped = msgpack.packb({"v": 1, "service": "ECHO", "id": 1, "timeout": 0}), False
    with zmq.Context.instance().socket(zmq.DEALER) as slow:
        slow.linger, slow.rcvhwm, slow.rcvtimeo = 0, 1, 20_000
        slow.connect(site.home.address)
        for _ in range(200):
            for _ in range(500):
                slow.send(message)
            dropped = any("dropped" in msgpack.unpackb(slow.recv_multipart()[0]) for _ in range(100))
            assert site.status()["replies"]["held_bytes"] <= 4 * 2**16 + 1024
            if dropped:
                break
    assert dropped


def test_clients_beyond_the_descriptors_are_turned_away_and_nothing_is_lost(site):
    site.configure("lab RQADDR=Q")
    boot = site.start("boot", "app.ubb", program=["sh", "-c", 'ulimit -n 80 && exec "$@"', "sh", *POOLMGR])
    assert boot.wait() == 0
    client = site.client()
    (held,) = site.hold(client, "open")
    client.send("MARK", "sent")
    crowd = [site.client() for _ in range(80)]
    errors = (failure(each.call, "NOPE", timeout=0.5) for each in crowd)
    refusal = next(error for error in errors if error.code != "TPENOENT")
    assert (refusal.code, refusal.outcome) == ("TPESYSTEM", "not_run")
    site.write("open")
    assert held.result() and client.call("MARK", "after") and site.journal() == ["open", "sent", "after"]
    for each in crowd:
        each.close()
    assert site.client().call("ECHO", 1) == 1 and not site.events("supervisor_restarted")
    assert "ulimit -Hn" in site.events("turned_away")[0]["message"]


def test_replies_held_for_a_batch_leave_though_no_other_follows(site):
    client = site.boot("lab RQADDR=Q")
    site.hold(client, "open")
    quick = [client.submit("ECHO", number) for number in range(200)]
    stuck = [client.submit("HOLD", "never") for _ in range(BACKLOG + 1)]
    site.write("open")
    assert [each.result(20) for each in quick] == list(range(200)) and not stuck[0].done()
