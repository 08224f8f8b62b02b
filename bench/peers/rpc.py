"""An echo and a stream on grpc.aio, over a Unix socket. Messages are raw bytes, its quickest form."""

import asyncio
import contextlib
import sys
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any, NamedTuple

from bench.concurrent_services import ITEM
from bench.harness import running
from bench.peers import require


class AsyncServices(NamedTuple):
    echo: Callable[[bytes], Awaitable[bytes]]
    items: Callable[[int], AsyncIterator[bytes]]


@contextlib.contextmanager
def grpc_aio(runner: asyncio.Runner) -> Iterator[AsyncServices]:
    require(sys.executable, "grpc")
    import grpc

    async def connect(address: str) -> Any:
        return grpc.aio.insecure_channel(address)

    with tempfile.TemporaryDirectory() as folder:
        address = f"unix:{folder}/grpc.sock"
        with running(sys.executable, "-m", __name__, address) as server:
            assert server.stdout.readline() == b"ready\n"
            channel = runner.run(connect(address))
            items = channel.unary_stream("/bench/items")
            yield AsyncServices(channel.unary_unary("/bench/echo"), lambda count: items(b"%d" % count))
            runner.run(channel.close())


async def _serve(address: str) -> None:
    import grpc

    async def echo(data: bytes, _: object) -> bytes:
        return data

    async def items(count: bytes, _: object) -> AsyncIterator[bytes]:
        for _ in range(int(count)):
            yield ITEM

    handlers = {
        "echo": grpc.unary_unary_rpc_method_handler(echo),
        "items": grpc.unary_stream_rpc_method_handler(items),
    }
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler("bench", handlers)])
    server.add_insecure_port(address)
    await server.start()
    print("ready", flush=True)
    await server.wait_for_termination()


if __name__ == "__main__":
    import uvloop

    uvloop.run(_serve(sys.argv[1]))
