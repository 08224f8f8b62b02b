"""The client for asyncio. The event loop reads every reply, so cancelling one task cannot lose another's."""

import asyncio
import contextlib
import math
import os
import time
import weakref
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Iterable
from typing import Any, Self

from poolmgr.client import exiting
from poolmgr.client.call import Call, Route, Uncollected, serving
from poolmgr.client.connection import CLOSE_LIMIT, Connection
from poolmgr.client.connector import CONNECT_LIMIT, Connector, Path, local_failures
from poolmgr.errors import CallError, Code, Outcome


class _Session:
    """One event loop's connection."""

    def __init__(self, target: Connector) -> None:
        self._target = target
        self._line: Connection | None = None
        self._dialing: asyncio.Lock | None = None  # it would keep the loop alive, so only while in use
        self._diallers = 0
        self._writers: list[asyncio.Future[None]] = []  # submits that wait for room in the socket
        self._loop = weakref.ref(asyncio.get_running_loop())
        self._pid = os.getpid()
        self.uncollected = Uncollected()

    async def start(self, call: Call, *, blocking: bool) -> None:
        if call.reply is not None or (not self._diallers and self._send(call, blocking)):
            return
        until = min(time.monotonic() + CONNECT_LIMIT, call.give_up)
        self._dialing = self._dialing or asyncio.Lock()
        self._diallers += 1
        try:
            async with self._dialing:  # first come, first served, which keeps the calls in order
                if not self._send(call, blocking):
                    await self._redial(until)
                    if not self._send(call, blocking):
                        call.fail(Code.TPESYSTEM, Outcome.NOT_RUN, "the domain closed the connection")
        except CallError as error:
            call.fail(error.code, error.outcome, error.message)
        finally:
            self._diallers -= 1
            if not self._diallers:
                self._dialing = None

    def send_control(self, op: str, call: Call) -> None:
        if self._line is not None:
            self._line.send_control(op, call)
            self._after_send(self._line)

    async def submit(self, call: Call) -> Call:
        """Send a call, and wait until it has left this process, since the event loop may soon stop."""
        call.submitted(self.uncollected)
        await self.start(call, blocking=False)
        if self._line is not None and self._line.unwritten:
            self._writers.append(done := asyncio.get_running_loop().create_future())
            await asyncio.wait([done], timeout=_seconds_until(call.give_up))
        if call.reply is None:
            _submitting.add(self)
            if exiting.may_end_abruptly():
                await self.start(ping := Call.ping(CLOSE_LIMIT), blocking=True)
                await self.wait(ping)
        return call

    def poll(self, call: Call) -> bool:
        """Whether the call has ended, without waiting."""
        if call.reply is None and call.give_up <= time.monotonic() and self._line is not None:
            self._line.give_up(call)
        return call.reply is not None

    def mark_cancelled(self, call: Call) -> bool:
        if self._line is not None:
            self._line.forget(call)
        return call.mark_cancelled()

    async def wait(self, call: Call, until: float = math.inf) -> bool:
        """True once the call has ended; False if `until` comes first."""
        while not self.poll(call) and time.monotonic() < until:
            ended = asyncio.Event()
            with call.on_done(ended.set), contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_seconds_until(min(until, call.give_up))):
                    await ended.wait()
        return call.reply is not None

    async def aclose(self) -> None:
        line, self._line = self._line, None  # a call that starts meanwhile makes a new connection
        if line is not None:
            with contextlib.closing(line.close_in_steps()) as steps:
                for ping, until in steps:
                    self._after_send(line)
                    await self.wait(ping, until)
        self.uncollected.warn()

    def close(self) -> None:
        """As `aclose`, from outside the event loop, which may have ended."""
        loop = self._loop()
        if loop is not None and loop.is_running():
            with contextlib.suppress(TimeoutError):
                asyncio.run_coroutine_threadsafe(self.aclose(), loop).result(2 * CLOSE_LIMIT)
        elif self._line is not None:
            for call in self._line.in_flight():
                call.listeners = ()  # they would wake tasks that cannot run
            self._writers.clear()
            self._line.close_when_received()
        self.uncollected.warn()

    def release_if_finished(self) -> None:
        """Stop keeping this session open, if it has no request out or its event loop has been closed."""
        loop = self._loop()
        with contextlib.suppress(KeyError):  # another thread has released it
            if self._pid != os.getpid() or self._line is None or not self._line.has_calls():
                _submitting.remove(self)
            elif loop is None or loop.is_closed():
                _submitting.remove(self)
                self.close()

    def _send(self, call: Call, blocking: bool) -> bool:
        line = self._line
        if line is None or not line.send(call, blocking):
            return False
        if not line.armed or line.link.unwritten:
            self._after_send(line)
        return True

    def _after_send(self, line: Connection) -> None:
        line.pump()
        if line.unwritten and (loop := self._loop()) is not None and not loop.is_closed():
            loop.add_writer(line.link.fds[0], self._write, line)

    def _write(self, line: Connection) -> None:
        line.write()
        if line.open and not line.unwritten:
            asyncio.get_running_loop().remove_writer(line.link.fds[0])
            self._wake_writers()

    def _wake_writers(self) -> None:
        while self._writers:
            self._writers.pop().set_result(None)

    async def _redial(self, until: float) -> None:
        for session in list(_submitting):
            session.release_if_finished()
        with local_failures():
            link = await asyncio.to_thread(self._target.connect, until)

        def unwatch() -> None:
            if (running := self._loop()) is not None and not running.is_closed():
                running.remove_writer(link.fds[0])
                for fd in link.fds:
                    running.remove_reader(fd)
                self._wake_writers()

        self._line = Connection(link, unwatch)
        exiting.close_at_exit(self)
        for fd in link.fds:
            asyncio.get_running_loop().add_reader(fd, self._line.pump)


# Sessions that may have submitted requests out. They are kept open even if their loop or client is discarded.
_submitting: set[_Session] = set()


def _seconds_until(when: float) -> float | None:
    return None if when == math.inf else when - time.monotonic()


class AsyncClient:
    """`Client` for asyncio: the same arguments, and the same methods as coroutines."""

    def __init__(
        self, target: Path | None = None, *, key: Path | None = None, server_key: Path | None = None
    ) -> None:
        self._target = Connector(target, key, server_key)
        self._sessions: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, dict[int, _Session]]
        self._sessions = weakref.WeakKeyDictionary()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def call(
        self,
        service: str,
        data: Any = None,
        *,
        timeout: float | None = None,
        priority: int | None = None,
        route: Route = None,
    ) -> Any:
        """Cancelling the task cancels the request."""
        return await self._exchange(Call(service, data, timeout, priority, route))

    async def send(
        self, service: str, data: Any = None, *, priority: int | None = None, route: Route = None
    ) -> None:
        await self._exchange(Call.one_way(service, data, priority, route))

    async def submit(
        self,
        service: str,
        data: Any = None,
        *,
        timeout: float | None = None,
        priority: int | None = None,
        route: Route = None,
    ) -> "AsyncPending":
        session = self._session()
        return AsyncPending(session, await session.submit(Call(service, data, timeout, priority, route)))

    async def map(
        self,
        service: str,
        items: Iterable[Any] | AsyncIterable[Any],
        *,
        window: int = 128,
        timeout: float | None = None,
        priority: int | None = None,
    ) -> AsyncIterator[Any]:
        """The replies in order, with at most `window` requests out. Leaving early cancels the rest."""
        if window < 1:
            raise ValueError(f"window must be at least 1, not {window}")
        session, out = self._session(), deque[Call]()
        try:
            async for item in items if isinstance(items, AsyncIterable) else _each(items):
                out.append(await session.submit(Call(service, item, timeout, priority)))
                if len(out) == window:
                    yield await _pop_result(session, out)
            while out:
                yield await _pop_result(session, out)
        finally:
            for call in reversed(out):
                call.collect()
                session.send_control("cancel", call)

    async def close(self) -> None:
        """As `Client.close`."""
        await self._session().aclose()

    def _session(self) -> _Session:
        sessions = self._sessions.setdefault(asyncio.get_running_loop(), {})
        return sessions.get(os.getpid()) or sessions.setdefault(os.getpid(), _Session(self._target))

    async def _exchange(self, call: Call) -> Any:
        session = self._session()
        try:
            await session.start(call, blocking=True)
            await session.wait(call)
        except asyncio.CancelledError:
            session.send_control("cancel", call)
            raise
        return call.result()


class AsyncPending:
    """A submitted request."""

    def __init__(self, session: _Session, call: Call) -> None:
        self._session = session
        self._call = call

    async def result(self, timeout: float | None = None) -> Any:
        """As `Pending.result`. If the task is cancelled, the request goes on, and its reply is kept."""
        if timeout is None and serving.get() is not None:
            self._session.send_control("wait", self._call)
        if not await self._session.wait(
            self._call, math.inf if timeout is None else time.monotonic() + timeout
        ):
            raise TimeoutError(f"no reply within {timeout} s")
        return self._call.result()

    def done(self) -> bool:
        return self._session.poll(self._call)

    async def cancel(self) -> bool:
        """True if the request never started, and now never will."""
        self._session.send_control("cancel", self._call)
        await self._session.wait(self._call, time.monotonic() + CONNECT_LIMIT)
        return self._session.mark_cancelled(self._call)


async def _each(items: Iterable[Any]) -> AsyncIterator[Any]:
    for item in items:
        yield item


async def _pop_result(session: _Session, out: deque[Call]) -> Any:
    result = await AsyncPending(session, out[0]).result()
    out.popleft()
    return result
