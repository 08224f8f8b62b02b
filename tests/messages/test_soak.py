"""Numbered messages, while every kind of process is killed, and the whole domain, and PostgreSQL."""

import contextlib
import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from support.domains import wait_for
from support.ports import free_port

import poolmgr
from bench.postgresql import Postgresql

pytestmark = [pytest.mark.soak, pytest.mark.timeout(1800)]

MESSAGES, SENDERS = 100_000, 16
SERVERS = 'lab RQADDR=Q MIN=2 MAX=4 GRACE=0 CLOPT="-s MARK -s ONCE:MARK -p 1,1:50,0.5"'
SERVICES = "MARK DURABLE=Y RETRYDELAY=100ms\nONCE DURABLE=Y RETRIES=0"
FAULTS = {"server": 60, "system server": 20, "supervisor": 15, "domain": 5}


def service_of(number):
    return "MARK" if number % 10 else "ONCE"


def kill(site, what, choose):
    """Return whether there was such a process."""
    status = site.status()
    pids = {
        "server": [it["pid"] for it in status["servers"] if it["pid"]],
        "system server": [it["pid"] for it in status["system"] if it["pid"]],
        "supervisor": [status["pid"]],
    }
    with contextlib.suppress(psutil.NoSuchProcess, IndexError):
        psutil.Process(choose(pids[what])).kill()
        return True


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_every_accepted_message_runs_or_is_dead(site, boot, kind):
    with contextlib.ExitStack() as stack:
        server, url = None, "sqlite:///messages.db"
        if kind == "postgresql":
            server = stack.enter_context(contextlib.closing(Postgresql(fsync=True, port=free_port())))
            url = server.create()
        client = boot(site, SERVERS, SERVICES, f'DATABASE "{url}"')
        choice, numbers, endings = random.Random(1), iter(range(MESSAGES)), {}
        faults = [
            what for what, count in (FAULTS | {"database": 5 * bool(server)}).items() for _ in range(count)
        ]
        choice.shuffle(faults)
        allowance, share = threading.Semaphore(0), MESSAGES // len(faults)

        def send():
            """A send that was surely not stored is made again. One in doubt is not."""
            while allowance.acquire() and (number := next(numbers, None)) is not None:
                while endings.get(number, "not_run") == "not_run":
                    try:
                        endings[number] = client.send(service_of(number), number)
                    except poolmgr.CallError as error:
                        endings[number] = error.outcome

        with ThreadPoolExecutor(SENDERS) as threads:
            senders = [threads.submit(send) for _ in range(SENDERS)]
            try:
                for index, what in enumerate(faults):  # Each fault meets sends in flight.
                    allowance.release(share)
                    wait_for(lambda index=index: len(endings) >= index * share + share // 3, 120)
                    if what == "domain":
                        site.kill_everything()
                        site.run("boot", "app.ubb")
                    elif what == "database":
                        server.crash()
                        server.start()
                    else:
                        wait_for(lambda what=what: kill(site, what, choice.choice))
            finally:
                allowance.release(MESSAGES + SENDERS)
            for sender in senders:
                sender.result()
        wait_for(lambda: all(it["state"] == "dead" for it in site.messages("list")), 300)
        dead = {it["number"] for it in site.messages("list", "--dead", "-n", MESSAGES)}
        wait_for(lambda: sum(it["dead"] for it in site.status()["messages"]["services"]) == len(dead))
        site.run("shutdown")
    runs = Counter(map(int, site.journal()))
    accepted = {number: stored for number, stored in endings.items() if stored != "unknown"}
    assert len(endings) == MESSAGES and len(set(accepted.values())) == len(accepted)
    assert [number for number, stored in accepted.items() if not runs[number] and stored not in dead] == []
    assert max(count for number, count in runs.items() if service_of(number) == "ONCE") == 1
    assert max(runs.values()) <= 4
    repeated, unknown = sum(count > 1 for count in runs.values()), MESSAGES - len(accepted)
    print(f"\n{kind}: {len(accepted)} accepted, {unknown} unknown, {len(dead)} dead, {repeated} ran again")
