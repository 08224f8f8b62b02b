"""No peer can stall the supervisor or make it grow, and one that vanishes is dropped."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import msgpack
import psutil
import pytest
import zmq
from support.domains import verdict, wait_for
from support.ports import free_port

MIB = 2**20

STOPS_ITSELF = """
import os, signal, sys, poolmgr
client = poolmgr.Client()
pending = [client.submit("BYTES", int(sys.argv[1])) for _ in range(int(sys.argv[2]))]
client.send("ECHO")
os.kill(os.getpid(), signal.SIGSTOP)
def ending(each):
    try:
        return len(each.result(20))
    except poolmgr.CallError as error:
        return error.code
print(*{ending(each) for each in pending})
"""

NIL_FIELDS = f"""#!{sys.executable}
import os, msgpack, zmq
socket = zmq.Context().socket(zmq.DEALER)
socket.routing_id = os.environ["POOLMGR_IDENTITY"].encode()
socket.connect(os.environ["POOLMGR_ADDRESS"])
def send(nil, **header):
    socket.send_multipart([msgpack.packb(dict.fromkeys(nil.split()) | header), msgpack.packb("done")])
send("slots inline hooks routines", op="ready", v=1, services=["reply", "error", "forward"])
while (header := msgpack.unpackb(socket.recv_multipart()[0]))["op"] == "call":
    nil = "rcode code message traceback ran leaving route data"
    send(nil, op=header["service"], attempt=float(header["attempt"]), service="reply")
"""


def stopped_clients(site, count, size, calls):
    """They stop with their requests queued, so none has read a reply."""
    clients = [site.python("-c", STOPS_ITSELF, size, calls) for _ in range(count)]
    wait_for(lambda: all(psutil.Process(each.pid).status() == "stopped" for each in clients))
    return clients


def endings(clients):
    for each in clients:
        each.send_signal(signal.SIGCONT)
    return {word for each in clients for word in each.communicate()[0].split()}


@pytest.mark.transports
@pytest.mark.parametrize(("size", "calls"), [(20 * MIB, 1), (16_000, 1000)])
def test_what_the_transport_holds_counts_toward_the_limit(site, size, calls):
    client = site.boot("lab RQADDR=Q", "MAXREPLYBYTES 24M")
    supervisor = psutil.Process(site.status()["pid"])
    site.hold(client, "open")
    before, clients = supervisor.memory_info().rss, stopped_clients(site, 5, size, calls)
    site.write("open")
    wait_for(lambda: site.status()["replies"]["dropped"] and not site.queue()["depth"])
    wait_for(lambda: 16 * MIB < site.status()["replies"]["held_bytes"] <= 24 * MIB)
    if calls == 1:  # the C library keeps small blocks that are freed
        wait_for(lambda: supervisor.memory_info().rss - before < 48 * MIB)
    assert len(client.call("BYTES", 30 * MIB)) == 30 * MIB
    assert endings(clients) == {str(size), "TPESYSTEM" if calls == 1 else "TPELIMIT"}
    wait_for(lambda: site.status()["replies"]["held_bytes"] == 0)


@pytest.mark.transports
def test_a_shutdown_keeps_finished_replies_for_a_client_that_is_paused(site):
    client = site.boot("lab RQADDR=Q")
    site.hold(client, "open")
    clients = stopped_clients(site, 1, 16_000, 600) + stopped_clients(site, 1, 5 * MIB, 3)
    shutdown = site.start("shutdown")
    wait_for(lambda: site.status()["state"] == "stopping")
    site.write("open")
    wait_for(lambda: not site.servers())
    with pytest.raises(subprocess.TimeoutExpired):
        shutdown.wait(0.5)
    assert endings(clients) == {"16000", str(5 * MIB)} and shutdown.wait(20) == 0


@pytest.mark.transports
def test_a_server_with_3000_long_names_boots(site):
    site.write(
        "many.py", 'import poolmgr\nfor n in range(3000):\n    poolmgr.service(f"{n:0120}")(lambda: 1)'
    )
    assert site.boot("many").call(f"{2999:0120}") == 1


def test_a_message_of_very_many_frames_is_refused_and_the_next_is_read(site):
    site.boot("lab")
    with zmq.Context.instance().socket(zmq.DEALER) as peer:
        peer.linger, peer.rcvtimeo = 0, 20_000
        peer.connect(site.home.address)
        peer.send_multipart([b"x"] * 20_000)
        peer.send(msgpack.packb({"v": 1, "service": "ECHO", "id": 2, "data": None, "op": None}))
        refusal, reply = (msgpack.unpackb(peer.recv_multipart()[0]) for _ in range(2))
    assert (refusal["code"], reply["id"], reply["ok"]) == ("TPEPROTO", 2, True)


def test_a_nil_field_from_a_server_means_that_it_is_absent(site):
    site.write("foreign", NIL_FIELDS).chmod(0o755)
    client = site.boot("foreign")
    assert client.call("reply") == client.call("forward") == "done"
    assert verdict(client.call, "error") == ("TPESVCERR", "failed") and not site.events("kill")


def test_a_tcp_connection_has_a_keepalive_timer(site):
    port = free_port()
    site.boot("lab", f'LISTEN "tcp://127.0.0.1:{port}"')

    def timers():
        rows = [row.split() for row in Path("/proc/net/tcp").read_text().splitlines()]
        return {row[5][:2] for row in rows if row[1].endswith(f":{port:04X}") and row[3] == "01"}

    with socket.create_connection(("127.0.0.1", port)):
        wait_for(lambda: timers() == {"02"})


@pytest.mark.soak
@pytest.mark.skipif(os.geteuid() != 0, reason="it makes a network namespace")
def test_tcp_peers_that_vanish_are_dropped_whether_or_not_a_reply_is_on_its_way(site):
    site.configure("lab RQADDR=Q", 'LISTEN "tcp://127.0.0.1:5555"')
    script = site.write(
        "vanish.py",
        """
        import subprocess, sys, time, psutil, poolmgr
        def run(*command):
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        def connections():
            return [it for it in psutil.net_connections() if it.laddr.port == 5555 and it.raddr and it.pid]
        run("ip", "link", "set", "lo", "up")
        run(sys.executable, "-m", "poolmgr", "boot", "app.ubb")
        idle, busy = (poolmgr.Client("tcp://127.0.0.1:5555") for _ in range(2))
        idle.call("ECHO")
        busy.submit("HOLD", "open")
        busy.send("ECHO")
        print(len(connections()))
        run("ip", "link", "set", "lo", "down")
        open("open", "w").close()
        until = time.monotonic() + 60
        while connections() and time.monotonic() < until:
            time.sleep(0.5)
        print(len(connections()))
        """,
    )
    inside = site.start(script, program=["unshare", "--net", sys.executable])
    assert inside.communicate()[0].split() == ["2", "0"]
