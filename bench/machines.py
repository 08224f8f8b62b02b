"""Measures several machines of one domain. They all run on this host, with one nats-server."""

import asyncio
import contextlib
import math
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from pathlib import Path

import psutil

import poolmgr
from bench.harness import Missing, Row, cpu_seconds, in_turns, running, wait_for
from bench.peers import Echo, blocking
from bench.peers.queue_group import queue_group
from bench.programs import find
from bench.speed import SMALL, WINDOW, median_us, rate
from poolmgr.bridge.loopback import nats_server
from poolmgr.testing import Domain

MACHINES, SERVERS, SLEEP = 4, 4, 0.02
_POOL = f'*SERVERS\n"bench.echo" RQADDR=Q MIN={SERVERS}'
_PAIR = '*SERVERS\n"bench.echo" RQADDR=Q MIN=2'
_APART = '*MACHINES\nx LMID=m0\ny LMID=m1\n*GROUPS\nG LMID=m1\n*SERVERS\n"bench.echo" SRVGRP=G RQADDR=Q MIN=2'
_CROWD, _IDLE_SECONDS = 11, 8
_SIGMA, _LOAD, _ARRIVALS = 1.5, 0.8, 8000


def sharing() -> Iterator[Row]:
    with _domain(_POOL, 0) as one, _domain(_POOL, MACHINES) as several:
        rates = in_turns({"one": partial(_sleeps, one, 300), "several": partial(_sleeps, several, 1200)}, 3)
    measure = f"{MACHINES} machines of {SERVERS} servers, 20 ms sleeps, all entering at one"
    yield Row(measure, "/s", rates["several"], "one machine", rates["one"], at_least=3.7)


def tail() -> Iterator[Row]:
    import nats

    async def ours(address: str) -> float:
        async with poolmgr.AsyncClient(address) as client:
            return await _p99_wait_ms(partial(client.call, "SLEEP", timeout=120))

    async def theirs(url: str) -> float:
        async def call(seconds: float) -> float:
            return float((await client.request("sleep", str(seconds).encode(), 120)).data)

        async with await nats.connect(url) as client:
            return await _p99_wait_ms(call)

    with _domain(_POOL, MACHINES) as domain:
        wait = asyncio.run(ours(domain.address))
    with nats_server(find("nats-server")) as url, contextlib.ExitStack() as stack:
        command = sys.executable, "-m", "bench.peers.sleepers", url, str(MACHINES * SERVERS)
        stack.enter_context(running(*command)).stdout.readline()
        peer = asyncio.run(theirs(url))
    yield Row(
        "The same at 80% load with heavy-tailed times: p99 wait",
        "ms",
        wait,
        "a NATS queue group of 16",
        peer,
        0.5,
    )


def remote() -> Iterator[Row]:
    with _domain(_APART, 2) as apart, _domain(_PAIR, 0) as alone, contextlib.ExitStack() as stack:
        systems = {"remote": _echo(apart), "local": _echo(alone)}
        with contextlib.suppress(Missing):
            systems["NATS"] = stack.enter_context(queue_group())
        times = in_turns({name: partial(median_us, it) for name, it in systems.items()}, 15)
    bound = times["NATS"] + 2 * times["local"] if "NATS" in times else None
    peer = "a NATS request and two local calls"
    yield Row("One caller's median to another machine", "µs", times["remote"], peer, bound, at_most=1)


def beside() -> Iterator[Row]:
    with _domain(_PAIR, 2) as joined, _domain(_PAIR, 0) as alone:
        systems = {"with": _echo(joined), "without": _echo(alone)}
        times = in_turns({name: partial(median_us, it) for name, it in systems.items()}, 15)
        rates = in_turns({name: partial(rate, SMALL, WINDOW, it) for name, it in systems.items()}, 9)
    peer = "without NATS"
    yield Row("One local caller's median, beside a replica", "µs", times["with"], peer, times["without"], 1.1)
    yield Row(
        f"{WINDOW} outstanding, beside a replica", "/s", rates["with"], peer, rates["without"], at_least=0.9
    )


def heartbeats() -> Iterator[Row]:
    """Measure what idle machines cost each other."""
    import nats

    async def listen(url: str) -> float:
        async with await nats.connect(url) as client:
            everything = await client.subscribe("poolmgr.>")
            await asyncio.sleep(_IDLE_SECONDS)
            return everything.pending_bytes / _IDLE_SECONDS

    cpu, sent = {}, {}
    for count in (1, _CROWD):
        with _domain(_PAIR, count) as domain:
            status = domain.status()
            processes = [psutil.Process(it["pid"]) for it in (status, *status["system"])]
            url = Path(status["config"]).read_text().split('"')[1]
            before = cpu_seconds(processes)
            sent[count] = asyncio.run(listen(url)) / count
            cpu[count] = (cpu_seconds(processes) - before) / _IDLE_SECONDS * 1000
    yield Row(f"What an idle machine publishes, among {_CROWD}", "B/s", sent[_CROWD], "alone", sent[1])
    yield Row(f"CPU of its supervisor and bridge, among {_CROWD}", "ms/s", cpu[_CROWD], "alone", cpu[1])


@contextlib.contextmanager
def _domain(text: str, machines: int) -> Iterator[Domain]:
    """Give the first of so many machines. With 0, the domain has no NATS."""
    with contextlib.ExitStack() as stack:
        file = Path(stack.enter_context(tempfile.TemporaryDirectory()), "bench.ubb")
        file.write_text(f"*RESOURCES\nDOMAINID bench\n{text}\n")
        if not machines:
            yield stack.enter_context(Domain(file))
            return
        url = stack.enter_context(nats_server(find("nats-server")))
        file.write_text(f'*RESOURCES\nDOMAINID bench\nNATS "{url}"\n{text}\n')
        first, *_ = [stack.enter_context(Domain(file, nats=url, machine=f"m{n}")) for n in range(machines)]
        wait_for(lambda: len(first.status()["machines"]) == machines)
        yield first


def _echo(domain: Domain) -> Echo:
    client = domain.client
    return blocking(partial(client.submit, "ECHO"), lambda it: it.result(), partial(client.call, "ECHO"))


def _sleeps(domain: Domain, count: int) -> float:
    began = time.perf_counter()
    for call in [domain.client.submit("SLEEP", SLEEP) for _ in range(count)]:
        call.result()
    return count / (time.perf_counter() - began)


async def _p99_wait_ms(call: Callable[[float], Awaitable[float]]) -> float:
    """Make Poisson arrivals with lognormal times. A call returns the time at which its sleep ended."""
    choice, due, calls = random.Random(1), time.monotonic(), []
    times = [choice.lognormvariate(math.log(SLEEP) - _SIGMA**2 / 2, _SIGMA) for _ in range(_ARRIVALS)]

    async def wait(due: float, seconds: float) -> float:
        return await call(seconds) - seconds - due

    await call(0)
    for seconds in times:
        due += choice.expovariate(_LOAD * MACHINES * SERVERS / SLEEP)
        await asyncio.sleep(max(0.0, due - time.monotonic()))
        calls.append(asyncio.create_task(wait(due, seconds)))
    return statistics.quantiles(await asyncio.gather(*calls), n=100)[-1] * 1000
