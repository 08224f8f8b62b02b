"""A stream. While one request waits, the server's event loop runs the others."""

import asyncio
from collections.abc import AsyncIterator

from catalog import DESCRIPTIONS, Tea

import poolmgr


@poolmgr.service(typed=True)
async def DESCRIBE(tea: Tea) -> AsyncIterator[str]:
    for word in DESCRIPTIONS[tea].split():
        await asyncio.sleep(0.05)  # a language model would be awaited here
        yield word
