"""The event loop of a server that has `async def` functions. It also runs between requests."""

import asyncio
from collections.abc import Awaitable
from typing import Any

from poolmgr.server import exiting
from poolmgr.wire.transport import ServerLink


class EventLoopExecutor:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self._loop)

    def run(self, awaitable: Awaitable[Any]) -> Any:
        return self._loop.run_until_complete(exiting.awaited(awaitable))

    def run_until_message(self, link: ServerLink) -> None:
        while not link.readable():
            self._loop.add_reader(link.fd, self._loop.stop)
            with exiting.ending_forks():
                self._loop.run_forever()
            self._loop.remove_reader(link.fd)

    def close(self) -> None:
        tasks = asyncio.all_tasks(self._loop)
        for task in tasks:
            task.cancel()
        self.run(asyncio.gather(*tasks, self._loop.shutdown_asyncgens(), return_exceptions=True))
