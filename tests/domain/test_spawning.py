"""Spawn and decay on real processes. tests/core has the same story with exact times."""

import itertools
from datetime import datetime

import pytest
from support.domains import wait_for

pytestmark = pytest.mark.transports


def gaps(events):
    times = [datetime.fromisoformat(event["timestamp"]).timestamp() for event in events]
    return [later - earlier for earlier, later in itertools.pairwise(times)]


def test_a_pool_grows_to_max_and_shrinks_to_min_and_loses_nothing(site):
    client = site.boot('lab RQADDR=Q MIN=2 MAX=5 CLOPT="-A -p 2,0.4:5,0.4"')
    pending = [client.submit("HOLD", "open") for _ in range(2 + 5)]
    wait_for(lambda: site.queue()["depth"] == 5)
    assert "depth 5 is neither above high water 5" in site.run("why", "Q").stdout
    assert site.events("spawn") == []
    pending += [client.submit("HOLD", "open") for _ in range(10)]
    wait_for(lambda: "it is at MAX=5" in site.run("why", "lab").stdout)
    spawns = site.events("spawn")
    assert [event["servers"] for event in spawns] == [3, 4, 5]
    assert spawns[0]["message"].startswith("Q 2 -> 3 servers: depth 15 has been above high water 5 for 0.")
    assert "Q cannot grow: it is at MAX=5" in site.run("status").stdout
    site.write("open")
    assert all(each.result() for each in pending)
    site.settled(2)
    decays = site.events("decay")
    assert [event["servers"] for event in decays] == [4, 3, 2]
    assert min(gaps(spawns) + gaps(decays)) > 0.2
    assert len(site.journal()) == len(pending)


def test_depth_counts_every_request_that_has_not_started(site):
    client = site.boot('lab RQADDR=Q MIN=1 MAX=8 CLOPT="-A -p 1,60:2,600"')
    pending = [client.submit("HOLD", "open") for _ in range(40)]
    wait_for(lambda: site.queue()["depth"] == 39)
    site.run("set", "Q", "CREATE=0")
    wait_for(lambda: site.queue()["busy"] == 8)
    site.write("open")
    assert len({each.result() for each in pending}) == 8


def test_under_min_0_a_request_starts_a_server_and_keeps_it(site):
    client = site.boot('lab RQADDR=Q MIN=0 MAX=3 CLOPT="-A -p 1,0.1:5,60"')
    assert site.servers() == [] and "ECHO" in site.queue()["services"]
    assert client.call("SLEEP", 0.5)
    site.settled(0)
    assert client.call("ECHO", 1) == 1


def test_decay_takes_only_idle_servers_and_a_trickle_does_not_keep_them(site):
    client = site.boot('lab RQADDR=Q MIN=1 MAX=4 CLOPT="-A -p 1,0.2:0,0"')
    oldest, *middle, newest = (site.hold(client, gate)[0] for gate in ("long", "short", "short", "long"))
    site.write("short")
    assert all(each.result() for each in middle)
    wait_for(lambda: len(site.servers()) == 2)
    busy = site.pids()
    site.write("long")
    assert sorted([oldest.result(), newest.result()]) == busy
    wait_for(lambda: client.call("ECHO", True) and len(site.servers()) == 1)


def test_starting_servers_count_as_capacity(site):
    client = site.boot('lab RQADDR=Q MIN=1 MAX=20 CLOPT="-A -p 1,60:0,0"')
    site.write("slow")
    pending = site.hold(client, "open") + [client.submit("HOLD", "open") for _ in range(3)]
    wait_for(lambda: len(site.journal("starting")) == 4)
    assert "the servers now starting will cover that" in site.run("why", "Q").stdout
    site.write("go")
    wait_for(lambda: len(site.journal()) == 4)
    site.write("open")
    assert all(each.result() for each in pending) and len(site.events("spawn")) == 3


def test_busy_pools_cannot_take_a_third_pools_place_under_maxservers(site):
    client = site.boot(
        """
        lab RQADDR=A MIN=1 MAX=9 CLOPT="-s A:HOLD -p 1,60:0,0"
        lab RQADDR=B MIN=1 MAX=9 CLOPT="-s B:HOLD -p 1,60:0,0"
        lab RQADDR=C MIN=1 CLOPT="-s ECHO"
        """,
        "MAXSERVERS 5",
    )
    for service in "AB" * 8:
        client.send(service, "never")
    wait_for(lambda: len(site.journal()) == 4)
    assert client.call("ECHO", 1) == 1 and len(site.servers()) == 5
    assert "MAXSERVERS=5" in site.run("why", "B").stdout


def test_spawning_pauses_while_memory_is_short(site):
    client = site.boot('lab RQADDR=Q MIN=1 MAX=2 CLOPT="-A -p 1,60:0,0"', "MINFREEMEM 100000G")
    site.hold(client, "never")
    waiting = client.submit("ECHO", 1)
    assert "below MINFREEMEM" in wait_for(lambda: site.events("spawn_held"))[0]["message"]
    site.edit("app.ubb", "100000G", "1M")
    site.run("reload")
    assert waiting.result() == 1


def test_status_and_why_say_what_keeps_a_pool_from_growing(site):
    site.boot("""
        lab MIN=1 MAX=3 CLOPT="-s ECHO -p 1,1:2,1"
        lab RQADDR=FIXED MIN=1 MAX=1 CLOPT="-s WHO -p 1,1:2,1"
        lab RQADDR=PLAIN MIN=1 MAX=3 CLOPT="-s MARK"
    """)
    for output in (site.run("status").stdout, site.run("why").stdout):
        assert all(
            cause in output for cause in ("no RQADDR", "MAX equals MIN", "add TARGETWAIT=250ms, or -p")
        )
    assert "did you mean FIXED?" in site.run("why", "FIXD", status=1).stderr


def test_a_pool_that_calls_itself_spawns_or_fails_by_name(site):
    client = site.boot('lab RQADDR=Q MIN=1 MAX=2 CLOPT="-A -p 1,60:9,60"')
    assert client.call("NEST", [None, "ECHO", 1]) == 1
    assert client.call("NEST", [None, "NEST", [None, "ECHO", 1]]) == ["TPEBLOCK", "not_run"]
    assert "every server of Q is waiting" in site.events("deadlock")[0]["message"]


def test_targetwait_spawns_for_a_request_behind_long_ones_and_decays_again(site):
    client = site.boot("lab RQADDR=Q MIN=1 MAX=4 TARGETWAIT=200ms")
    site.hold(client, "open")
    assert client.call("ECHO", 1, timeout=20) == 1
    assert (
        "of TARGETWAIT=200ms" in site.events("spawn")[0]["message"]
        and "wait 200ms" in site.run("status").stdout
    )
    site.write("open")
    site.settled(1)
