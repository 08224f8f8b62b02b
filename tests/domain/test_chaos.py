"""Numbered calls, while processes are killed, clients leave, and the domain is reloaded and upgraded."""

import contextlib
import random
import threading
from collections import Counter, defaultdict, deque
from concurrent.futures import ThreadPoolExecutor

import msgpack
import psutil
import pytest
import zmq
from support.domains import kill, wait_for
from support.versions import Installation

from poolmgr import CallError

pytestmark = pytest.mark.transports

CALLERS, WINDOW = 4, 8
ENTRY = 'lab RQADDR=Q MIN={} MAX=6 CLOPT="-A -p 1,0.2:8,0.1 -- edition={}"'

SUBMITS = 300
# It submits, and then exits or goes on until it is killed. The number of each request comes first.
LEAVER = f"""
import sys, poolmgr
client = poolmgr.Client()
for number in range({SUBMITS} if sys.argv[2] == "exit" else 3000):
    client.submit("SEEN", [f"{{sys.argv[1]}}-{{number}}", b"x" * (200_000 >> number % 50)])
    if number == {SUBMITS} // 2:
        print(flush=True)
"""


MIXED = """
import asyncio
from lab import *

@poolmgr.service
async def TASK(number):
    MARK(number)
    return await asyncio.sleep(0.002, number)

@poolmgr.service
def COUNT(number):
    MARK(number)
    yield from range(number, number + 300)

@poolmgr.service(batch=4, wait=0.002)
def BULK(numbers):
    return list(map(MARK, numbers))
"""


class Chaos:
    entry = ENTRY

    def __init__(self, site, calls, faults):
        self.site = site
        self.random = random.Random(1)
        self.endings = defaultdict(list)
        self.memory = defaultdict(list)
        self.answers = Counter()
        self.killed = []
        self.calls = calls
        self.faults = [fault for name, count in faults.items() for fault in [getattr(self, name)] * count]
        self.random.shuffle(self.faults)
        # These queue up to 24 MB of payloads, which is no leak. So they come after the last sample of memory.
        self.bulky = [self.end_client, self.kill_client]
        self.faults.sort(key=self.bulky.__contains__)
        # Callers stay just ahead of the faults, so that every fault meets calls in flight.
        self.allowance = threading.Semaphore(0)

    def run(self):
        client = self.site.boot(self.entry.format(3, 0))
        numbers = iter(range(self.calls))
        with ThreadPoolExecutor(CALLERS) as threads, self.plain_socket() as plain:
            callers = [threads.submit(self.call, client, numbers) for _ in range(CALLERS)]
            try:
                share = self.calls // len(self.faults)
                for index, fault in enumerate(self.faults):
                    self.allowance.release(share)
                    wait_for(lambda index=index: len(self.endings) >= index * share + share // 4)
                    for number in range(index * WINDOW, (index + 1) * WINDOW):
                        plain.send(msgpack.packb({"v": 1, "service": "ECHO", "id": number}))
                    fault()
                    pid = self.site.status()["pid"]
                    if fault not in self.bulky:
                        self.memory[pid].append(psutil.Process(pid).memory_info().rss / 2**20)
            finally:
                self.allowance.release(self.calls + CALLERS * (WINDOW + 1))
            for caller in callers:
                caller.result()
            self.site.run("shutdown")
            while plain.poll(0):
                self.answers[msgpack.unpackb(plain.recv_multipart()[0])["id"]] += 1

    def plain_socket(self):
        """A Client would hide a second answer to one request."""
        plain = zmq.Context.instance().socket(zmq.DEALER)
        plain.linger, plain.rcvhwm = 0, 0
        plain.connect(self.site.home.address)
        return plain

    def call(self, client, numbers):
        out = deque()
        while True:
            number = next(numbers, None) if self.allowance.acquire(blocking=not out) else None
            if number is not None:
                out.append((number, self.submit(client, number)))
            elif not out:
                return
            if number is None or len(out) == WINDOW:
                self.collect(*out.popleft())

    def submit(self, client, number):
        """Return a function that waits for the reply."""
        return client.submit("MARK", number).result

    def collect(self, number, result):
        try:
            assert result() == number
            self.endings[number].append("ok")
        except CallError as error:
            assert error.code in ("TPESVCERR", "TPESYSTEM"), error
            self.endings[number].append(error.outcome)

    def kill_server(self):
        def killed():
            with contextlib.suppress(psutil.NoSuchProcess, IndexError):
                serving = [
                    server["pid"] for server in self.site.servers() if server["state"] in ("idle", "busy")
                ]
                psutil.Process(pid := self.random.choice(serving)).kill()
                self.killed.append(str(pid))
                return True

        wait_for(killed)

    def kill_supervisor(self):
        kill(self.site.status()["pid"])

    def close_client(self):
        names = [f"closed{self.random.random()}-{number}" for number in range(SUBMITS)]
        with self.site.client() as client:
            for name in names:
                client.submit("SEEN", [name, b"x"])
        self.await_run(names)

    def end_client(self):
        name = f"ended{self.random.random()}"
        assert self.site.python("-c", LEAVER, name, "exit").communicate() == ("\n", "")
        self.await_run([f"{name}-{number}" for number in range(SUBMITS)])

    def kill_client(self):
        leaver = self.site.python("-c", LEAVER, f"killed{self.random.random()}", "stay")
        leaver.stdout.readline()
        leaver.kill()
        leaver.wait()

    def await_run(self, names):
        """Before the next fault, which might be a kill that takes some of them."""
        wait_for(lambda: set(names) <= set(self.site.journal("seen")))

    def reload(self):
        self.site.configure(self.entry.format(self.random.randint(2, 4), self.random.randint(0, 1)))
        self.site.run("reload")

    def check_only_killed_servers_cost_calls(self):
        """A server may be killed after it has begun a call, and before it has written that down."""
        lines = map(str.split, (self.site.folder / "journal").read_text().splitlines())
        server_of = {int(words[1]): words[2] for words in lines if words[0] == "ran"}
        failed = [number for number, endings in self.endings.items() if endings != ["ok"]]
        assert all(self.endings[number] == ["unknown"] for number in failed)
        assert {server_of[number] for number in failed if number in server_of} <= set(self.killed)
        assert sum(number not in server_of for number in failed) <= len(self.killed)

    def check_endings(self):
        starts = Counter(map(int, self.site.journal()))
        assert sorted(self.endings) == list(range(self.calls))
        for number, (ending,) in self.endings.items():
            assert starts[number] in {"ok": [1], "not_run": [0], "unknown": [0, 1]}[ending], (number, ending)
        assert set(self.answers.values()) == {1} and self.site.processes() == []
        return Counter(ending for (ending,) in self.endings.values())


class UpgradingChaos(Chaos):
    """Each upgrade is to a real wheel, with another format of the saved state."""

    def run(self):
        self.installation, self.upgrades = Installation(self.site), 0
        self.installation.install("1.0")
        super().run()

    def upgrade(self):
        self.upgrades += 1
        self.installation.install(f"1.{self.upgrades}", format_steps=self.upgrades)
        busy, sends = threading.Event(), []

        def keep_busy():
            with self.site.client() as client:
                while not busy.is_set():
                    sends.extend(names := [f"sent{self.upgrades}-{len(sends) + it}" for it in range(20)])
                    for name in names:
                        client.send("SEEN", [name, b"x"])
                    assert list(client.map("ECHO", names)) == names

        with ThreadPoolExecutor(1) as thread:
            load = thread.submit(keep_busy)
            try:
                assert f"app runs poolmgr 1.{self.upgrades}" in self.site.run("upgrade").stdout
            finally:
                busy.set()
            load.result()
        self.await_run(sends)


class MixedChaos(Chaos):
    """Tasks, threads, streams and micro-batches share the servers of one queue."""

    entry = 'mixed RQADDR=Q CONCURRENCY=4 MIN={} MAX=6 CLOPT="-A -p 1,0.2:8,0.1 -- edition={}"'

    def submit(self, client, number):
        if number % 8:
            return client.submit(["MARK", "TASK", "BULK", "BULK"][number % 4], number).result

        def read():
            items = []
            try:
                for item in client.stream("COUNT", number):
                    assert item == number + len(items)
                    items.append(item)
            except CallError as error:
                assert not items or error.outcome != "not_run"
                raise
            assert len(items) == 300
            return number

        return read


@pytest.mark.parametrize(
    ("calls", "servers", "supervisors", "reloads"),
    [(8000, 20, 2, 3), pytest.param(100_000, 200, 5, 20, marks=[pytest.mark.soak, pytest.mark.timeout(900)])],
)
def test_every_call_ends_once_and_truthfully(site, calls, servers, supervisors, reloads):
    faults = {"kill_server": servers, "kill_supervisor": supervisors, "reload": reloads}
    chaos = Chaos(
        site, calls, faults | dict.fromkeys(["close_client", "end_client", "kill_client"], supervisors)
    )
    chaos.run()
    assert set(Counter(site.journal("seen")).values()) == {1} and not site.journal("altered")
    endings = chaos.check_endings()
    assert len(chaos.answers) >= (servers + reloads) * WINDOW // 2
    chaos.check_only_killed_servers_cost_calls()
    assert len(site.events("supervisor_restarted")) == supervisors
    growth = max(max(sizes) - sizes[0] for sizes in chaos.memory.values())
    assert growth < 3
    peak = max(map(max, chaos.memory.values()))
    print(f"\nchaos: {dict(endings)}; supervisor at most {peak:.1f} MB, growing {growth:.1f} MB in one life")


@pytest.mark.parametrize(
    ("calls", "servers", "supervisors", "reloads"),
    [(1500, 6, 1, 2), pytest.param(30_000, 60, 5, 10, marks=[pytest.mark.soak, pytest.mark.timeout(900)])],
)
def test_tasks_streams_and_batches_end_once_and_truthfully(site, calls, servers, supervisors, reloads):
    site.write("mixed.py", MIXED)
    chaos = MixedChaos(
        site, calls, {"kill_server": servers, "kill_supervisor": supervisors, "reload": reloads}
    )
    chaos.run()
    endings = chaos.check_endings()
    assert endings["unknown"] <= servers * 4 * 4 + supervisors * CALLERS * WINDOW
    assert len(site.events("crash")) <= servers
    print(f"\nmixed chaos: {dict(endings)}")


@pytest.mark.soak
@pytest.mark.timeout(900)
@pytest.mark.parametrize("servers", [0, 100])
def test_kills_of_the_supervisor_and_upgrades_cost_no_call(site, servers):
    chaos = UpgradingChaos(site, 100_000, {"kill_supervisor": 50, "upgrade": 5, "kill_server": servers})
    chaos.run()
    endings = chaos.check_endings()
    chaos.check_only_killed_servers_cost_calls()
    assert len(site.events("supervisor_restarted")) == 50
    if not servers:
        assert endings == {"ok": 100_000} and set(Counter(site.journal("seen")).values()) == {1}
    print(f"\n50 supervisor kills, 5 upgrades and {servers} server kills: {dict(endings)}")
