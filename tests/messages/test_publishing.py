"""Events, for services and for clients."""

import asyncio
import threading

import pytest
from support.domains import kill, verdict, wait_for

import poolmgr
from poolmgr.wire import messages

pytestmark = pytest.mark.transports


@pytest.fixture(scope="module")
def client(shared, boot):
    servers = """
        mail RQADDR=KEPT MIN=2 CLOPT="-s KEPT"
        mail RQADDR=HEARD MAXQUEUE=3 CLOPT="-s HEARD,SLOW"
        mail RQADDR=ALERT MIN=0 MAX=1 GRACE=0 CLOPT="-s ALERT -p 1,60:1,1"
        lab RQADDR=LAB GRACE=0
    """
    return boot(shared, servers, "KEPT DURABLE=Y")


def test_each_subscriber_gets_one_copy_and_a_stopped_durable_one_gets_it_later(shared, client):
    shared.run("shutdown", "-s", "KEPT")
    kill(shared.status()["pid"])
    with client.subscribe("order.*") as events:
        client.publish("order.created", 1)
        shared.run("publish", "user.created", "2", "--json")
        client.publish("order.paid", 3)
        assert [next(events), events.get(30)] == [("order.created", 1, 0), ("order.paid", 3, 0)]
        with pytest.raises(TimeoutError):
            events.get(0.01)
    assert list(events) == []
    shared.run("boot", "-s", "KEPT")
    wait_for(lambda: len(shared.journal("kept")) == 2 and len(shared.journal("heard")) == 3)
    assert sorted(shared.journal("kept")) == ["order.created/1", "order.paid/3"]
    assert shared.journal("heard") == ["order.created/1", "user.created/2", "order.paid/3"]


def test_a_full_subscriber_holds_up_no_other_and_what_it_misses_is_counted(shared, client, monkeypatch):
    monkeypatch.setattr(messages, "SUBSCRIPTION_WINDOW", 4)
    shared.hold(client, "full", service="SLOW")
    with client.subscribe(["nothing", "order.*"]) as events:
        for number in range(10):
            client.publish("order.full", number)
        wait_for(lambda: sum("full" in it for it in shared.journal("kept")) == 10)
        assert [next(events).data for _ in range(4)] == [0, 1, 2, 3]
        client.publish("order.full", 10)
        assert next(events) == ("order.full", 10, 6)
    shared.write("full")
    assert "HEARD has missed 8 event(s)" in shared.run("status").stdout


def test_a_subscription_resumes_and_accounts_for_every_event(shared, client):
    seen = []

    async def listen():
        async with poolmgr.AsyncClient(shared.home.address) as other, other.subscribe("tick") as events:
            seen.append(None)
            async for event in events:
                seen.append(event)
                if event.data == "last":
                    return

    thread = threading.Thread(target=asyncio.run, args=[listen()])
    thread.start()
    wait_for(lambda: seen)
    for number in range(300):
        client.publish("tick", number)
        if number % 100 == 50:
            kill(shared.status()["pid"])
        if number % 100 == 99:
            wait_for(lambda: client.call("ECHO", True) and len(shared.status()["servers"]))
    while thread.is_alive():
        client.publish("tick", "last")
        thread.join(0.2)
    expected = 0
    for event in seen[1:-1]:
        assert event.data == expected + event.missed
        expected = event.data + 1
    assert expected + seen[-1].missed >= 300


def test_only_services_get_the_domain_s_events_and_only_the_domain_publishes_them(shared, client):
    for attempt in (lambda: client.publish("poolmgr.crash"), lambda: client.subscribe("poolmgr.*")):
        with pytest.raises(ValueError, match="domain"):
            attempt()
    with client.subscribe("*") as events:
        assert verdict(client.call, "DIE", "once") == ("TPESVCERR", "unknown")
        wait_for(lambda: "poolmgr.crash" in shared.journal("alert"))
        client.publish("after")
        assert next(events).name == "after"
    assert not [it for it in shared.journal("heard") if it.startswith("poolmgr.")]


@pytest.mark.parametrize("fault", ["alerts-raise", "alerts-crash"])
def test_a_subscriber_that_fails_on_the_domain_s_events_causes_no_storm(shared, client, fault):
    def is_quiet():
        return not shared.queue("ALERT")["depth"] and {it["state"] for it in shared.servers()} == {"idle"}

    wait_for(is_quiet)
    gate, before = shared.write(fault), len(shared.journal("alert"))
    assert verdict(client.call, "MISSING") == ("TPENOENT", "not_run")
    wait_for(lambda: len(shared.journal("alert")) > before)
    for _ in range(20):
        wait_for(is_quiet)
    gate.unlink()
    assert shared.journal("alert")[before:] == ["poolmgr.no_service"]
