"""Numbered calls among three machines in network namespaces, with a NATS cluster of three, through faults."""

import os
import random
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from support import machines
from support.domains import kill, wait_for

import poolmgr
from bench.programs import find

pytestmark = [
    pytest.mark.soak,
    pytest.mark.timeout(1800),
    pytest.mark.skipif(os.geteuid() != 0, reason="only root may make network namespaces"),
]

CALLS, CALLERS, NAMES, HUB = 100_000, 12, "abc", "10.77.0.254"
FAULTS = {"machine": 4, "bridge": 6, "nats": 6, "split": 4, "pause": 4}
SERVICES = "MARK", *(f"MARK_{name}" for name in NAMES)
URLS = ", ".join(f'"tls://shop:hunter2x@{HUB}:{4222 + index}"' for index in range(3))
SECTIONS = {
    "MACHINES": "host_{0} LMID={0}\n",
    "GROUPS": "G{0} LMID={0}\n",
    "SERVERS": 'lab SRVGRP=G{0} RQADDR=Q{0} MIN=2 CLOPT="-s MARK -s MARK_{0}:MARK"\n',
}


class Network:
    """Each machine's namespace has a link to the hub's, where the NATS servers are. None has a way out."""

    def __init__(self, site):
        self.site, self.servers = site, {}
        self.holders = {
            name: site.start("-n", "sleep", 3600, program=["unshare"]) for name in ("hub", *NAMES)
        }
        for holder in self.holders.values():
            wait_for(lambda holder=holder: psutil.Process(holder.pid).name() == "sleep")
        self.ip(
            "hub",
            "link set lo up",
            "link add hub type bridge",
            f"addr add {HUB}/24 dev hub",
            "link set hub up",
        )
        for index, name in enumerate(NAMES, 1):
            link = f"link add to_{name} type veth peer name eth0 netns {self.holders[name].pid}"
            self.ip("hub", link, f"link set to_{name} master hub up")
            self.ip(name, f"addr add 10.77.0.{index}/24 dev eth0", "link set eth0 up")
        self.options = machines.secured(site.folder, HUB)
        for index in range(3):
            self.start_nats(index)

    def inside(self, name):
        return "nsenter", "-n", "-t", str(self.holders[name].pid)

    def ip(self, name, *commands):
        for command in commands:
            subprocess.run([*self.inside(name), "ip", *command.split()], check=True)

    def start_nats(self, index):
        routes = ",".join(f"nats://127.0.0.1:{6222 + other}" for other in range(3))
        cluster = "--cluster_name=soak", f"--cluster=nats://127.0.0.1:{6222 + index}", f"--routes={routes}"
        words = find("nats-server"), "-a", HUB, "-p", 4222 + index, *cluster, *self.options
        self.servers[index] = self.site.start(*words, program=self.inside("hub"), stderr=subprocess.DEVNULL)

    def close(self):
        for process in (*self.servers.values(), *self.holders.values()):
            process.kill()


def test_every_call_ends_once_and_none_runs_twice(site, request):
    request.addfinalizer((network := Network(site)).close)
    sections = "".join(f"*{title}\n{''.join(map(line.format, NAMES))}" for title, line in SECTIONS.items())
    site.write("app.ubb", f'*RESOURCES\nDOMAINID soak\nNATS {URLS}\nNATSCA "ca.pem"\n{sections}')
    running = dict(zip(NAMES, machines.boot(site, *NAMES, inside=network.inside), strict=True))
    choice, numbers, endings, noticed = random.Random(1), iter(range(CALLS)), {}, []
    faults = [what for what, count in FAULTS.items() for _ in range(count)]
    choice.shuffle(faults)
    allowance, share = threading.Semaphore(0), CALLS // (len(faults) + 1)

    def call(name):
        while allowance.acquire() and (number := next(numbers, None)) is not None:
            try:
                assert running[name].client.call(choice.choice(SERVICES), number) == number
                endings[number] = "answered"
            except poolmgr.CallError as error:
                endings[number] = error.outcome

    def await_loss(name, since):
        for other in set(NAMES) - {name}:
            wait_for(lambda other=other: running[other].states()[name] == "lost")
        noticed.append(time.monotonic() - since)

    def cause(what, machine):
        name = machine.name
        if what == "machine":
            machine.kill()
            await_loss(name, time.monotonic())
            (running[name],) = machines.boot(site, name, inside=network.inside)
        elif what == "bridge":
            kill(wait_for(machine.bridge))
        elif what == "nats":
            kill(network.servers[index := NAMES.index(name)].pid)
            network.start_nats(index)
        elif what == "split":
            network.ip("hub", f"link set to_{name} nomaster")
            await_loss(name, time.monotonic())
            network.ip("hub", f"link set to_{name} master hub")
        else:
            machine.signal(psutil.Process.suspend)
            await_loss(name, time.monotonic())
            machine.signal(psutil.Process.resume)

    def is_whole():
        return all(list(it.states().values()) == ["up"] * 3 for it in running.values())

    with ThreadPoolExecutor(CALLERS) as threads:
        callers = [threads.submit(call, NAMES[index % 3]) for index in range(CALLERS)]
        try:
            for index, what in enumerate(faults):  # Each fault meets calls in flight.
                allowance.release(share)
                wait_for(lambda index=index: len(endings) >= index * share + share // 2, 120)
                cause(what, running[choice.choice(NAMES)])
                wait_for(is_whole)
                wait_for(lambda index=index: len(endings) == (index + 1) * share, 120)
        finally:
            allowance.release(CALLS + CALLERS)
        for caller in callers:
            caller.result()
    for machine in running.values():
        assert [machine.client.call(f"MARK_{name}", CALLS) for name in NAMES] == [CALLS] * 3
    runs, counts = Counter(map(int, site.journal())), Counter(endings.values())
    print(f"\n{dict(counts)}; a loss was noticed within {max(noticed):.2f} s")
    assert len(endings) == CALLS and counts["answered"] > CALLS * 0.75 and max(noticed) < 3
    for number, ending in endings.items():
        assert runs[number] in {"answered": (1,), "not_run": (0,), "unknown": (0, 1)}[ending]
