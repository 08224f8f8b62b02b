"""The agent's calls to its runners. A reply is only a hint: the database says what has happened."""

import asyncio
import contextlib
import math
from collections.abc import Callable, Iterable

import poolmgr
from poolmgr.backoff import backoff
from poolmgr.batch.definitions.model.agents import Agent
from poolmgr.batch.server_base import runner_service
from poolmgr.batch.store.records import RequestRecord

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.02, 2.0

Key = tuple[int, int]


class RunnerCalls:
    def __init__(self, agent: str, wake: Callable[[], None]) -> None:
        self.trouble: str | None = None  # why runners cannot be reached
        self._service = runner_service(agent)
        self._wake = wake
        self._client = poolmgr.AsyncClient()
        self._open: dict[Key, asyncio.Task[None]] = {}
        self._faults: dict[Key, str] = {}
        self._probe: asyncio.Task[None] | None = None
        self._failures = 0
        self._few, self._halved = 0, asyncio.Event()

    def start(self, record: RequestRecord, agent: Agent) -> None:
        key = _key(record)
        self._open[key] = asyncio.create_task(self._call(key, agent))

    def cancel(self, record: RequestRecord) -> None:
        if task := self._open.pop(_key(record), None):
            task.cancel()

    def is_open(self, record: RequestRecord) -> bool:
        return _key(record) in self._open

    def fault(self, record: RequestRecord) -> str | None:
        """How its call failed, if it has."""
        return self._faults.get(_key(record))

    def keep(self, active: Iterable[RequestRecord]) -> None:
        if self._faults:
            self._faults = {key: self._faults[key] for key in map(_key, active) if key in self._faults}

    def suspect(self, trouble: str) -> None:
        """A call has failed before its claim. Nothing more is started until a runner answers."""
        if self.trouble is None:
            self.trouble = trouble
            self._probe = asyncio.create_task(self._await_runner())

    async def halving(self, limit: float) -> None:
        """Until half of the open calls have ended, or so many seconds have passed."""
        self._few = len(self._open) // 2
        self._halved.clear()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(limit):
                await self._halved.wait()

    async def close(self) -> None:
        await self._client.close()
        await asyncio.gather(*self._open.values())
        if self._probe:
            self._probe.cancel()

    async def _call(self, key: Key, agent: Agent) -> None:
        try:
            ran = await self._client.call(
                self._service, [*key, agent.heartbeat, bool(agent.distribution)], timeout=math.inf
            )
            fault = None if ran else "they do not find its requests; do they use another database?"
        except poolmgr.CallError as error:
            fault = error.message
        if self._open.get(key) is asyncio.current_task():  # a crash of the database can repeat a ticket
            del self._open[key]
        if len(self._open) <= self._few:
            self._halved.set()
        if fault:
            self._faults[key] = fault
            self._wake()
        else:
            self._failures = 0

    async def _await_runner(self) -> None:
        while self.trouble:
            self._failures += 1
            await asyncio.sleep(backoff(self._failures, _SHORTEST_PAUSE, _LONGEST_PAUSE))
            with contextlib.suppress(poolmgr.CallError):
                await self._client.call(self._service, timeout=math.inf)
                self.trouble = None
        self._wake()


def _key(record: RequestRecord) -> Key:
    return record.instance, record.ticket
