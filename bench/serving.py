"""Measures concurrent services, streams, micro-batches and arrays, on the default transport."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Iterator
from functools import partial

from bench.concurrent_services import ITEM
from bench.harness import Missing, Row, domain, in_turns
from bench.peers.rpc import AsyncServices, grpc_aio
from poolmgr import AsyncClient

GRPC = "`grpc.aio`"
_ENTRY = '"bench.concurrent_services"'
_WINDOW, _WAITERS, _ARRAY_BYTES = 128, 5000, 8 * 10**6


def waiting() -> Iterator[Row]:
    async def wait_together(client: AsyncClient) -> float:
        began = time.perf_counter()
        assert await asyncio.gather(*(client.call("WAIT", 1) for _ in range(_WAITERS))) == [1] * _WAITERS
        return time.perf_counter() - began

    with _runner() as runner, _client(runner, f"CONCURRENCY={_WAITERS}") as client:
        seconds = in_turns({"ours": lambda: runner.run(wait_together(client))}, 5)["ours"]
    yield Row("5,000 calls that each await 1 s, on one server", "s", seconds, "one such wait", 1, at_most=2.5)


def asynchronous() -> Iterator[Row]:
    async def read(services: AsyncServices, count: int) -> None:
        assert sum([item == ITEM async for item in services.items(count)]) == count

    with contextlib.ExitStack() as stack:
        runner = stack.enter_context(_runner())
        client = stack.enter_context(_client(runner, f"CONCURRENCY={_WINDOW}"))
        systems = {"ours": AsyncServices(partial(client.call, "ECHO"), partial(client.stream, "ITEMS"))}
        with contextlib.suppress(Missing):
            systems[GRPC] = stack.enter_context(grpc_aio(runner))
        floods = {name: partial(_flood, it.echo) for name, it in systems.items()}
        calls = in_turns({name: partial(_rate, runner, work) for name, work in floods.items()}, 7)
        items = in_turns({name: partial(_rate, runner, partial(read, it)) for name, it in systems.items()}, 7)
    yield Row("Async echo, 128 outstanding", "/s", calls["ours"], GRPC, calls.get(GRPC), at_least=2.5)
    yield Row("Items of 100 bytes in one stream", "/s", items["ours"], GRPC, items.get(GRPC), at_least=2)


def batches() -> Iterator[Row]:
    with _runner() as runner, _client(runner, "") as client:
        floods = {name: partial(_flood, partial(client.call, name)) for name in ("BATCHED", "SINGLE")}
        rates = in_turns({name: partial(_rate, runner, work) for name, work in floods.items()}, 5)
    measure = "A 10 ms service with `batch=32`, 128 outstanding"
    yield Row(measure, "/s", rates["BATCHED"], "unbatched", rates["SINGLE"], at_least=20)


def arrays() -> Iterator[Row]:
    import numpy

    array = numpy.random.default_rng(1).random(_ARRAY_BYTES // 8)
    with domain('"bench.echo"') as booted:

        def megabytes_a_second(data: "numpy.ndarray | bytes") -> float:
            began = time.perf_counter()
            for _ in range(10):
                reply = booted.client.call("ECHO", data)
            seconds = time.perf_counter() - began
            assert type(reply) is type(data) and bytes(reply) == array.tobytes()
            return 10 * _ARRAY_BYTES / 1e6 / seconds

        kinds = {"array": array, "bytes": array.tobytes()}
        rates = in_turns({name: partial(megabytes_a_second, data) for name, data in kinds.items()}, 9)  # type: ignore[arg-type]
    yield Row("8 MB NumPy arrays", "MB/s", rates["array"], "plain bytes", rates["bytes"], at_least=0.8)


def _runner() -> asyncio.Runner:
    import uvloop

    return asyncio.Runner(loop_factory=uvloop.new_event_loop)


@contextlib.contextmanager
def _client(runner: asyncio.Runner, keywords: str) -> Iterator[AsyncClient]:
    with domain(f"{_ENTRY} {keywords}") as booted:
        client = AsyncClient(booted.status()["address"])
        try:
            yield client
        finally:
            runner.run(client.close())


async def _flood(call: Callable[[bytes], Awaitable[bytes]], count: int) -> None:
    async def caller() -> None:
        for _ in range(count // _WINDOW):
            assert await call(ITEM) == ITEM

    await asyncio.gather(*(caller() for _ in range(_WINDOW)))


def _rate(runner: asyncio.Runner, work: Callable[[int], Awaitable[None]]) -> float:
    """Return operations a second. The count doubles until the ends of a run do not matter."""

    async def timed(count: int) -> float:
        began = time.perf_counter()
        await work(count)
        return time.perf_counter() - began

    count = _WINDOW
    while (seconds := runner.run(timed(count))) < 0.4:
        count *= 2
    return count / seconds
