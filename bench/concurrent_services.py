"""The services that the measurements of concurrency, streams and micro-batches call."""

import asyncio
import time
from collections.abc import AsyncIterator

import poolmgr

COST = 0.01  # seconds for one call of a model, whatever the size of its input
ITEM = bytes(100)


@poolmgr.service
async def ECHO(data: bytes) -> bytes:
    return data


@poolmgr.service
async def WAIT(seconds: float) -> float:
    return await asyncio.sleep(seconds, seconds)


@poolmgr.service
async def ITEMS(count: int) -> AsyncIterator[bytes]:
    for _ in range(count):
        yield ITEM


@poolmgr.service
def SINGLE(data: bytes) -> bytes:
    time.sleep(COST)
    return data


@poolmgr.service(batch=32)
def BATCHED(batch: list[bytes]) -> list[bytes]:
    time.sleep(COST)
    return batch
