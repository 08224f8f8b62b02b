"""A NATS queue group whose members each sleep for one request at a time. Its arguments are URL and COUNT."""

import asyncio
import sys
import time

import nats
from nats.aio.msg import Msg


async def _sleep(message: Msg) -> None:
    await asyncio.sleep(float(message.data))
    await message.respond(str(time.monotonic()).encode())


async def _serve(url: str, count: int) -> None:
    for _ in range(count):
        client = await nats.connect(url)
        await client.subscribe("sleep", "servers", _sleep)
        await client.flush()
    print("ready", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(_serve(sys.argv[1], int(sys.argv[2])))
