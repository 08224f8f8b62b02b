"""Durable messages in a real domain, on SQLite and PostgreSQL."""

import asyncio
import contextlib
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor

import msgpack
import pytest
import sqlalchemy
import zmq
from support.domains import DomainFolder, failure, kill, verdict, wait_for
from support.ports import free_port
from support.versions import EditableCopy

import poolmgr
from bench.postgresql import Postgresql
from poolmgr.messages import table
from poolmgr.messages.schema import metadata

SERVERS = 'mail RQADDR=Q MIN=2 GRACE=0 CLOPT="-s MAIL,SLOW,ECHO -s ONCE:SLOW"'
SERVICES = (
    "MAIL DURABLE=Y RETRIES=2 RETRYDELAY=50ms\nSLOW DURABLE=Y\nONCE DURABLE=Y RETRIES=0\nNOBODY DURABLE=Y"
)


@pytest.fixture(scope="module")
def domain(new_url, boot):
    """The SQLite domain has one transport, and the PostgreSQL one has the other."""
    url = new_url()
    site = DomainFolder("ZMQ" if url.startswith("sqlite") else "NATIVE")
    yield site, boot(site, SERVERS, SERVICES, f'DATABASE "{url}"')
    site.close()


def counts(site, service):
    return next(it for it in site.status()["messages"]["services"] if it["service"] == service)


def requests(site, name):
    """The id and the attempt of each run of a message."""
    found = (line.split("/") for line in site.journal("request"))
    return [(int(words[1]), int(words[2])) for words in found if words[0] == name]


def system_pid(site):
    return wait_for(
        lambda: next((it["pid"] for it in site.status()["system"] if it["state"] == "idle"), None)
    )


def test_a_send_gives_the_number_and_a_call_is_unchanged(domain):
    site, client = domain
    number = client.send("MAIL", "first")

    async def send():
        async with poolmgr.AsyncClient(site.home.address) as other:
            return await other.send("MAIL", "second")

    assert asyncio.run(send()) == number + 1
    with zmq.Context.instance().socket(zmq.REQ) as plain:
        plain.connect(site.home.address)
        plain.send_multipart(
            [msgpack.packb({"v": 1, "op": "send", "service": "MAIL"}), msgpack.packb("third")]
        )
        assert msgpack.unpackb(plain.recv_multipart()[1]) == number + 2
    assert wait_for(lambda: requests(site, "third")) == [(number + 2, 1)]
    assert client.call("MAIL", "called") == "called" and client.send("ECHO") is None
    assert verdict(client.call, "MAIL", "raise") == ("TPESVCERR", "failed")
    assert verdict(client.call, "poolmgr.store") == ("TPENOENT", "not_run")
    for options in ({"delay": 1}, {"key": "k"}):
        assert "DURABLE=Y" in failure(client.send, "ECHO", **options).message
    for options in ({"delay": -1}, {"delay": float("nan")}, {"key": 17}, {"key": ""}):
        with pytest.raises(ValueError, match=next(iter(options))):
            client.send("MAIL", **options)
    assert {server["name"] for server in site.servers()} == {"mail"}


def test_failures_are_retried_and_then_dead_until_an_operator_acts(domain):
    site, client = domain
    names = "raiseraise", "crash", "raise" * 4, "refuse", "forward"
    mended, crashed, hopeless, refused, forwarded = (client.send("MAIL", name) for name in names)
    wait_for(lambda: counts(site, "MAIL")["dead"] == 3 and len(requests(site, "crash")) == 2)
    assert requests(site, "raiseraise") == [(mended, 1), (mended, 2), (mended, 3)]
    assert requests(site, "crash") == [(crashed, 1), (crashed, 2)]
    dead = {it["number"]: it for it in site.messages("list", "--dead")}
    assert [dead[it]["attempts"] for it in (hopeless, refused, forwarded)] == [3, 1, 3]
    assert (
        "the mail server is down" in dead[hopeless]["error"] and "no such address" in dead[refused]["error"]
    )
    assert "3 message(s) for MAIL are dead" in site.run("status").stdout
    assert "refuse" not in site.run("message", "show", refused).stdout
    assert site.messages("show", refused, "--data")["data"] == "refuse"
    assert "there is no message" in site.run("message", "delete", refused, mended, status=1).stderr
    assert site.messages("delete", refused) == {"deleted": 1}
    site.write("repaired")
    assert site.messages("retry", "--service", "MAIL") == {"retried": 2}
    wait_for(lambda: len(requests(site, "forward")) == len(requests(site, "raise" * 4)) == 4)
    wait_for(lambda: not any(counts(site, "MAIL")[key] for key in ("dead", "due", "running")))


def test_delay_priority_and_key(domain):
    site, client = domain
    site.hold(client, "busy", "busy", service="SLOW")
    began, names = time.monotonic(), ["filler"] * 40 + ["low", "high"]
    later = client.send("MAIL", "later", delay=1, key="é")
    for name in names:
        client.send("MAIL", name, priority={"low": 1, "high": 99}.get(name))
    assert client.send("MAIL", "repeat", key="é") == later != client.send("NOBODY", key="é")
    wait_for(lambda: site.queue()["depth"] >= 42 and counts(site, "MAIL")["running"] == 2)
    assert "durable messages in the database" in site.run("why", "Q").stdout
    site.write("busy")
    wait_for(lambda: {"later", "low"} <= set(site.journal()))
    assert time.monotonic() - began >= 1
    ran = [name for name in site.journal() if name in names]
    assert ran.index("high") < 10 and ran.index("low") >= 38
    wait_for(lambda: not counts(site, "MAIL")["running"])
    assert client.send("MAIL", "repeat", key="é") == later and "repeat" not in site.journal()
    assert "1 durable message(s) wait for NOBODY" in site.run("status").stdout
    assert site.messages("delete", "--service", "NOBODY", "--waiting") == {"deleted": 1}


def test_a_run_outlasts_the_system_server_and_the_supervisor_and_is_not_repeated(domain):
    site, client = domain
    site.settled(2)
    for service in ("SLOW", "ONCE"):
        client.send(service, f"long-{service}")
    wait_for(lambda: {"long-SLOW", "long-ONCE"} <= set(site.journal()))
    client.send("ONCE", "long-ONCE")
    kill(system_pid(site))
    kill(site.status()["pid"])
    site.run("restart", "poolmgr.messages")
    for gate in ("long-SLOW", "long-ONCE"):
        site.write(gate)
    wait_for(lambda: site.messages("list") == [])
    assert [site.journal().count(f"long-{it}") for it in ("SLOW", "ONCE")] == [1, 2]


def test_sqlite_finds_the_messages_of_verdicts_by_their_numbers():
    engine = sqlalchemy.create_engine("sqlite://")
    metadata.create_all(engine)
    query = table._BY_NUMBER.params(numbers=list(range(50))).compile(
        engine, compile_kwargs={"literal_binds": True}
    )
    with engine.connect() as connection:
        assert "PRIMARY KEY" in connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {query}").first()[-1]


def test_many_senders_and_large_data(domain):
    site, client = domain
    with ThreadPoolExecutor(8) as threads:
        numbers = list(threads.map(lambda it: client.send("MAIL", f"many{it}"), range(600)))
    client.send("SLOW", bytes(20 * 10**6), delay=3600)
    wait_for(lambda: sum(name.startswith("many") for name in site.journal()) == 600)
    found = {int(line.split("/")[1]): line.split("/")[0] for line in site.journal("request")}
    assert [found[number] for number in numbers] == [f"many{it}" for it in range(600)]
    assert site.messages("delete", "--service", "SLOW", "--waiting") == {"deleted": 1}


def test_messages_survive_a_shutdown_and_the_death_of_every_process(site, new_url, boot):
    client = boot(site, SERVERS, SERVICES, f'DATABASE "{new_url()}"')
    for service in ("SLOW", "ONCE"):
        client.send(service, f"gate-{service}")
    wait_for(lambda: len(site.journal()) == 2)
    for number in range(20):
        client.send("ONCE" if number % 2 else "MAIL", "open")
    site.kill_everything()
    for gate in ("gate-SLOW", "open"):
        site.write(gate)
    site.run("boot", "app.ubb")
    delayed = client.send("MAIL", "delayed", delay=3600)
    wait_for(lambda: site.journal().count("gate-SLOW") == 2 and site.journal().count("open") >= 19)
    site.run("shutdown")
    left = site.messages("list")
    # The message that was running is dead. So may be one more, which had been claimed for the other slot.
    assert [it["state"] for it in left] in (["dead", "waiting"], ["dead", "dead", "waiting"])
    assert site.journal().count("gate-ONCE") == 1 and left[-1]["number"] == delayed


def test_a_full_store_refuses_sends_and_calls_go_on(site, boot):
    client = boot(site, SERVERS, SERVICES, "MAXMESSAGEBYTES 10K")
    stored = [client.send("NOBODY", bytes(3000), key=key) for key in "abc"]
    assert client.send("NOBODY", bytes(3000), key="a") == stored[0]
    assert verdict(client.send, "NOBODY", bytes(3000)) == ("TPELIMIT", "not_run")
    site.messages("delete", stored[0])
    assert client.call("ECHO", 1) == 1 and client.send("NOBODY", bytes(3000)) > stored[-1]
    with contextlib.closing(sqlite3.connect(site.folder / ".poolmgr/app/messages.db")) as other:
        other.execute("DELETE FROM poolmgr_messages")
        other.commit()
    site.run("restart", "poolmgr.messages")
    wait_for(lambda: counts(site, "NOBODY")["due"] == 0)
    assert all(client.send("NOBODY", bytes(3000)) for _ in range(3))


def test_a_lost_database_fails_sends_truthfully_and_all_goes_on_when_it_is_back(site, boot):
    with contextlib.closing(Postgresql(fsync=False, port=free_port())) as server:
        client = boot(site, SERVERS, SERVICES, f'DATABASE "{server.create()}"')
        client.send("SLOW", "gate")
        wait_for(site.journal)
        server.crash()
        assert verdict(client.send, "MAIL", "lost") == ("TPESYSTEM", "not_run")
        site.write("gate")
        assert client.call("ECHO", 1) == 1 and "durable messages are held up" in site.run("status").stdout
        server.start()
        wait_for(lambda: not site.status()["messages"]["problem"])
        client.send("MAIL", "back")
        wait_for(lambda: site.messages("list") == [])
        assert site.journal() == ["gate", "back"] and not site.events("crash")
        site.run("shutdown")


def test_a_reload_can_make_a_service_durable_and_take_that_back(site, boot):
    client = boot(site, SERVERS, "")
    assert client.send("MAIL", "memory") is None and site.status()["system"] == []
    site.configure(SERVERS, "", "MAIL DURABLE=Y")
    assert "DURABLE N -> Y" in site.run("reload").stdout and client.send("MAIL", "disk") == 1
    wait_for(lambda: site.journal() == ["memory", "disk"] or site.journal() == ["disk", "memory"])
    site.configure(SERVERS, 'DATABASE "sqlite:///other.db"', "MAIL DURABLE=Y")
    assert "DATABASE cannot change" in site.run("reload", status=1).stderr
    site.configure(SERVERS)
    site.run("reload")
    assert client.send("MAIL", "memory") is None and site.status()["system"] == []


def test_an_event_is_kept_for_a_durable_subscriber_that_has_yet_to_start(site, boot):
    boot(site, 'mail RQADDR=Q CLOPT="-s MAIL,KEPT"', "MAIL DURABLE=Y\nKEPT DURABLE=Y")
    site.run("shutdown")
    site.write("slow")
    booting = site.start("boot", "app.ubb")
    wait_for(lambda: site.homes and site.servers(state="starting"))
    client = site.client()
    client.publish("order.early", 1)
    client.publish("other", 2)
    site.write("go")
    assert booting.wait(30) == 0
    wait_for(lambda: site.messages("list") == [])
    assert (site.journal("kept"), site.journal()) == (["order.early/1"], [])


@pytest.mark.soak
def test_an_upgrade_runs_no_message_twice(site, boot):
    copy = EditableCopy(site)
    client = boot(site, SERVERS, SERVICES)
    client.send("ONCE", "gate")
    copy.set_version("9.0")
    upgrade, sent = site.start("upgrade"), ["gate"]
    while upgrade.poll() is None:
        client.send("MAIL", name := f"sent{len(sent)}")
        sent.append(name)
        if len(sent) % 50 == 0 and len(site.events("upgrade")) > 2:
            site.write("gate")
    wait_for(lambda: site.messages("list") == [])
    assert upgrade.returncode == 0 and sorted(site.journal()) == sorted(sent)
