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

_MIN_PROBE_DELAY, _MAX_PROBE_DELAY = 0.02, 2.0

_NOT_FOUND = "the runners cannot find the request; check that they and the agent use the same `database`"

Key = tuple[int, int]  # a request's instance and ticket


class RunnerCalls:
    def __init__(self, agent: str, wake: Callable[[], None]) -> None:
        self.unreachable: str | None = None  # This says why the runners cannot be reached.
        self._service = runner_service(agent)
        self._wake = wake
        self._client = poolmgr.AsyncClient()
        self._open: dict[Key, asyncio.Task[None]] = {}
        self._failures: dict[Key, str] = {}
        self._probe: asyncio.Task[None] | None = None
        self._probes_sent = 0
        self._half, self._halved = 0, asyncio.Event()

    def start(self, record: RequestRecord, agent: Agent) -> None:
        key = _key(record)
        self._open[key] = asyncio.create_task(self._call(key, agent))

    def cancel(self, record: RequestRecord) -> None:
        if task := self._open.pop(_key(record), None):
            task.cancel()

    def is_open(self, record: RequestRecord) -> bool:
        return _key(record) in self._open

    def failure(self, record: RequestRecord) -> str | None:
        """Return why the call for a request failed, or None if it has not failed."""
        return self._failures.get(_key(record))

    def forget_finished(self, active: Iterable[RequestRecord]) -> None:
        if self._failures:
            self._failures = {key: self._failures[key] for key in map(_key, active) if key in self._failures}

    def mark_unreachable(self, reason: str) -> None:
        """Record that no runner claimed a request. The agent then starts nothing until a runner answers."""
        if self.unreachable is None:
            self.unreachable = reason
            self._probe = asyncio.create_task(self._probe_runners())

    async def wait_for_half(self, limit: float) -> None:
        """Wait until half of the open calls have ended, or for `limit` seconds at most."""
        self._half = len(self._open) // 2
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
            failure = None if ran else _NOT_FOUND
        except poolmgr.CallError as error:
            failure = error.message
        # A database that crashes can lose a start, so a newer call may have the same key.
        if self._open.get(key) is asyncio.current_task():
            del self._open[key]
        if len(self._open) <= self._half:
            self._halved.set()
        if failure:
            self._failures[key] = failure
            self._wake()
        else:
            self._probes_sent = 0

    async def _probe_runners(self) -> None:
        while self.unreachable:
            self._probes_sent += 1
            await asyncio.sleep(backoff(self._probes_sent, _MIN_PROBE_DELAY, _MAX_PROBE_DELAY))
            with contextlib.suppress(poolmgr.CallError):
                await self._client.call(self._service, timeout=math.inf)
                self.unreachable = None
        self._wake()


def _key(record: RequestRecord) -> Key:
    return record.instance, record.ticket
