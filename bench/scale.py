"""Measures whether the supervisor's work for one request grows with the domain."""

import contextlib
import itertools
import resource
from collections.abc import Iterator, Sequence
from functools import partial

from bench.harness import TRANSPORTS, Row, cpu_seconds, domain, in_turns, supervisor_of, wait_for
from poolmgr import Client
from poolmgr.testing import Domain

QUEUES, CLIENTS, WAITING, CALLS = 100, 500, 100_000, 5000
POLICY = "MAX=3 TARGETWAIT=1s"


def scale() -> Iterator[Row]:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    services = [f"ECHO{number}" for number in range(QUEUES - 1)]
    entries = [
        f'"bench.echo" RQADDR={name} MIN=2 {POLICY} SEQUENCE=1 CLOPT="-s {name}:ECHO"' for name in services
    ]
    entries.append('"bench.echo" RQADDR=STUCK MIN=2 TARGETWAIT=1s CLOPT="-s SLEEP"')
    for transport in TRANSPORTS:
        with contextlib.ExitStack() as stack:
            small = stack.enter_context(domain(f'"bench.echo" RQADDR=Q {POLICY}', transport))
            large = stack.enter_context(domain("\n".join(entries), transport))
            clients = [stack.enter_context(Client(large.address)) for _ in range(CLIENTS)]
            for _ in range(WAITING + 2):
                large.client.submit("SLEEP", 3600, timeout=3600)
            wait_for(partial(_is_full, large))
            trials = {
                "small": partial(_cpu_us, small, [small.client], ["ECHO"]),
                "large": partial(_cpu_us, large, clients, services),
            }
            used = in_turns(trials, 5)
        measure = f"Supervisor's CPU for a request in a large domain, {transport}"
        yield Row(measure, "µs", used["large"], "the smallest domain", used["small"], at_most=1.5)


def _is_full(booted: Domain) -> bool:
    return bool(booted.status()["queues"][-1]["depth"] == WAITING)


def _cpu_us(booted: Domain, clients: Sequence[Client], services: Sequence[str]) -> float:
    """Return the supervisor's CPU time for a call. The calls take turns over every client and queue."""
    supervisor = [supervisor_of(booted)]
    before = cpu_seconds(supervisor)
    for client, service, _ in zip(itertools.cycle(clients), itertools.cycle(services), range(CALLS)):
        client.call(service, bytes(100))
    return (cpu_seconds(supervisor) - before) / CALLS * 1e6
