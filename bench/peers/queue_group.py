"""A NATS queue group, with nats-py on uvloop at both ends."""

import asyncio
import contextlib
import json
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench.harness import running, wait_for
from bench.peers import Echo, require


@contextlib.contextmanager
def queue_group(*, tasks: bool = False, one_thread: bool = False) -> Iterator[Echo]:
    """Start the servers. With `tasks`, each request is a task in `request()`; without, all share an inbox.

    With `one_thread`, nats-server runs Go code on one thread at a time, which leaves more for its clients.
    """
    require("nats-server", "nats", "uvloop")
    import nats
    import uvloop

    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        options = ("-a", "127.0.0.1", "-p", "-1", "--ports_file_dir", folder)
        broker = stack.enter_context(running("env", *["GOMAXPROCS=1"] * one_thread, "nats-server", *options))
        wait_for(lambda: any(file.stat().st_size for file in Path(folder).iterdir()))
        (url,) = json.loads(next(Path(folder).iterdir()).read_text())["nats"]
        for _ in range(2):
            stack.enter_context(running(sys.executable, "-m", __name__, url)).stdout.readline()
        loop = stack.enter_context(contextlib.closing(uvloop.new_event_loop()))
        client = loop.run_until_complete(nats.connect(url))
        stack.callback(lambda: loop.run_until_complete(client.close()))

        async def caller(payload: bytes, count: int) -> None:
            for _ in range(count):
                assert (await client.request("echo", payload, 30)).data == payload

        async def callers(payload: bytes, count: int, window: int) -> None:
            await asyncio.gather(*(caller(payload, len(range(n, count, window))) for n in range(window)))

        async def stream(payload: bytes, count: int, window: int) -> None:
            inbox, left, done = client.new_inbox(), count, asyncio.Event()

            async def on_reply(message: Any) -> None:
                nonlocal left
                assert message.data == payload
                if (left := left - 1) >= window:
                    await client.publish("echo", payload, inbox)
                elif not left:
                    done.set()

            replies = await client.subscribe(inbox, cb=on_reply)
            for _ in range(min(window, count)):
                await client.publish("echo", payload, inbox)
            await asyncio.wait_for(done.wait(), 60)
            await replies.unsubscribe()

        async def latencies(payload: bytes, seconds: float) -> list[float]:
            times, until = [], time.perf_counter() + seconds
            while (start := time.perf_counter()) < until:
                await caller(payload, 1)
                times.append(time.perf_counter() - start)
            return times

        yield Echo(
            lambda *args: loop.run_until_complete(latencies(*args)),
            lambda *args: loop.run_until_complete((callers if tasks else stream)(*args)),
            broker,
        )


async def _serve(url: str) -> None:
    import nats

    async def echo(message: Any) -> None:
        await client.publish(message.reply, message.data)

    client = await nats.connect(url)
    await client.subscribe("echo", "servers", echo)
    await client.flush()
    print("ready", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    import uvloop

    uvloop.run(_serve(sys.argv[1]))
