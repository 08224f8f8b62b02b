"""What is particular to TRANSPORT NATIVE. Tests marked `transports` cover what it shares with ZeroMQ."""

import socket
import struct

import psutil
import pytest
from support.domains import kill, wait_for

from poolmgr.wire.native.framing import native_path

NATIVE = "TRANSPORT NATIVE"


@pytest.mark.parametrize(("resources", "threads"), [(NATIVE, 1), ("", 3)])
def test_clients_and_servers_start_no_zeromq_thread(site, resources, threads):
    site.boot("lab", resources)
    script = (
        "import poolmgr, psutil; c = poolmgr.Client(); c.call('ECHO'); print(psutil.Process().num_threads())"
    )
    assert int(site.python("-c", script).communicate()[0]) == threads
    assert psutil.Process(site.pids()[0]).num_threads() == threads


def test_the_transport_changes_only_with_a_boot_and_a_killed_domain_misleads_nobody(site):
    site.boot("lab", NATIVE)
    status = site.status()
    site.configure("lab")
    assert "TRANSPORT cannot change" in site.run("reload", status=1).stderr
    psutil.Process(status["watchdog"]).suspend()
    kill(status["pid"])
    kill(status["watchdog"])
    assert site.boot("lab").call("ECHO", 1) == 1 and site.status()["transport"] == "ZMQ"


def test_replies_that_nobody_has_asked_for_outlast_a_shutdown(site):
    client = site.boot("lab RQADDR=Q", NATIVE)
    site.hold(client, "open")
    pending = [client.submit("BYTES", 5000) for _ in range(3000)]
    wait_for(lambda: site.queue()["depth"] == len(pending))
    shutdown = site.start("shutdown")
    wait_for(lambda: site.status()["state"] == "stopping")
    site.write("open")
    assert shutdown.wait(30) == 0
    assert {len(each.result()) for each in pending} == {5000}


@pytest.mark.parametrize("junk", [b"GET / HTTP/1.1\r\n\r\n", struct.pack("<II", 1, 0) + b"\xc1"])
def test_what_is_not_a_message_costs_only_its_connection(site, junk):
    client = site.boot("lab", NATIVE)
    with socket.socket(socket.AF_UNIX) as stranger:
        stranger.settimeout(10)
        stranger.connect(native_path(site.home.clients))
        stranger.sendall(junk)
        assert stranger.recv(100) == b""
    assert (
        client.call("ECHO", 1) == 1
        and site.events("malformed", "supervisor_restarted")[-1]["event"] == "malformed"
    )
