"""A client's connection in one event loop. The loop reads every reply, so cancelling a task loses none."""

import asyncio
import contextlib
import functools
import math
import os
import time
import weakref
from typing import Any

from poolmgr.client import exiting
from poolmgr.client.call import Call, Uncollected
from poolmgr.client.connection import CLOSE_LIMIT, Connection
from poolmgr.client.connector import CONNECT_LIMIT, Connector, local_failures
from poolmgr.client.stream_call import StreamCall
from poolmgr.errors import CallError, Code, Outcome
from poolmgr.wire.transport import ClientLink


class AsyncSession:
    def __init__(self, connector: Connector) -> None:
        self._connector = connector
        self._connection: Connection | None = None
        self._connect_lock: asyncio.Lock | None = None  # dropped after use: it keeps the loop alive
        self._connecting = 0
        self._writers: list[asyncio.Future[None]] = []  # submits that wait for room in the socket
        self._loop = weakref.ref(asyncio.get_running_loop())
        self._pid = os.getpid()
        self.uncollected = Uncollected()

    async def exchange(self, call: Call) -> Any:
        """Send a call, and wait for its result. Cancelling the task cancels the request."""
        try:
            await self.start(call, blocking=True)
            await self.wait(call)
        except asyncio.CancelledError:
            self.send_control("cancel", call)
            raise
        return call.result()

    async def start_checked(self, call: Call) -> None:
        """Send a call, and wait just long enough to learn whether the domain refused it."""
        try:
            await self.start(call, blocking=False)
            if call.reply is None:
                await self.exchange(Call.ping())  # replies that need no server come in order
        except asyncio.CancelledError:
            self.send_control("cancel", call)
            raise

    async def start(self, call: Call, *, blocking: bool) -> None:
        if call.reply is not None or (not self._connecting and self._send(call, blocking)):
            return
        until = min(time.monotonic() + CONNECT_LIMIT, call.give_up)
        self._connect_lock = self._connect_lock or asyncio.Lock()
        self._connecting += 1
        try:
            async with self._connect_lock:  # the lock is fair, which keeps the calls in order
                if not self._send(call, blocking):
                    await self._reconnect(until)
                    if not self._send(call, blocking):
                        call.fail(Code.TPESYSTEM, Outcome.NOT_RUN, "the domain closed the connection")
        except CallError as error:
            call.fail(error.code, error.outcome, error.message)
        finally:
            self._connecting -= 1
            if not self._connecting:
                self._connect_lock = None

    def send_control(self, op: str, call: Call) -> None:
        if self._connection is not None:
            self._connection.send_control(op, call)
            self._after_send(self._connection)

    def send_more(self, call: StreamCall, count: int) -> None:
        if self._connection is not None:
            self._connection.send_more(call, count)
            self._after_send(self._connection)

    async def submit(self, call: Call) -> Call:
        """Send a call, and wait until it has left this process, since the event loop may soon stop."""
        call.submitted(self.uncollected)
        await self.start(call, blocking=False)
        if self._connection is not None and self._connection.unwritten:
            self._writers.append(done := asyncio.get_running_loop().create_future())
            await asyncio.wait([done], timeout=_seconds_until(call.give_up))
        if call.reply is None:
            _kept_open.add(self)
            if exiting.may_end_abruptly():
                await self.start(ping := Call.ping(CLOSE_LIMIT), blocking=True)
                await self.wait(ping)
        return call

    def poll(self, call: Call) -> bool:
        """Return whether the call has ended, without waiting."""
        if call.reply is None and call.give_up <= time.monotonic() and self._connection is not None:
            self._connection.give_up(call)
        return call.reply is not None

    def mark_cancelled(self, call: Call) -> bool:
        if self._connection is not None:
            self._connection.forget(call)
        return call.mark_cancelled()

    async def wait(self, call: Call, until: float = math.inf) -> bool:
        """Wait for a call to end. Return False if `until` comes first."""
        while not self.poll(call) and time.monotonic() < until:
            # This is the path of every call, and asyncio's Event and timeout cost several times as much.
            loop, limit = asyncio.get_running_loop(), min(until, call.give_up)
            woken = loop.create_future()
            wake = functools.partial(_wake, woken)
            timer = None if limit == math.inf else loop.call_later(limit - time.monotonic(), wake)
            call.listeners += (wake,)
            try:
                await woken
            finally:
                call.remove_listener(wake)
                if timer is not None:
                    timer.cancel()
        return call.reply is not None

    async def aclose(self) -> None:
        connection, self._connection = self._connection, None  # a later call makes a new connection
        if connection is not None:
            with contextlib.closing(connection.close_in_steps()) as steps:
                for ping, until in steps:
                    self._after_send(connection)
                    await self.wait(ping, until)
        self.uncollected.warn()

    def close(self) -> None:
        """Close the session from outside its event loop, which may have ended."""
        loop = self._loop()
        if loop is not None and loop.is_running():
            with contextlib.suppress(TimeoutError):
                asyncio.run_coroutine_threadsafe(self.aclose(), loop).result(2 * CLOSE_LIMIT)
        elif self._connection is not None:
            for call in self._connection.in_flight():
                call.listeners = ()  # they would wake tasks that cannot run
            self._writers.clear()
            self._connection.close_when_received()
        self.uncollected.warn()

    def release_if_finished(self) -> None:
        """Stop keeping this session open, if it has no request out or its event loop has been closed."""
        loop = self._loop()
        with contextlib.suppress(KeyError):  # another thread has released it
            if self._pid != os.getpid() or self._connection is None or not self._connection.has_calls():
                _kept_open.remove(self)
            elif loop is None or loop.is_closed():
                _kept_open.remove(self)
                self.close()

    def _send(self, call: Call, blocking: bool) -> bool:
        connection = self._connection
        if connection is None:
            return False
        if blocking and connection.may_hold:  # the other tasks that the same replies woke may call too
            is_first = not connection.held
            if connection.hold(call, blocking, time.monotonic()):
                if is_first:
                    asyncio.get_running_loop().call_soon(self._flush, connection)
                return True
        if not connection.send(call, blocking):
            return False
        if not connection.wakeup_armed or connection.link.unwritten:
            self._after_send(connection)
        return True

    def _flush(self, connection: Connection) -> None:
        connection.flush()
        connection.may_hold = 0
        self._after_send(connection)

    def _after_send(self, connection: Connection) -> None:
        connection.read_replies()
        if connection.unwritten and (loop := self._loop()) is not None and not loop.is_closed():
            loop.add_writer(connection.link.fds[0], self._write, connection)

    def _write(self, connection: Connection) -> None:
        connection.write()
        if connection.open and not connection.unwritten:
            asyncio.get_running_loop().remove_writer(connection.link.fds[0])
            self._wake_writers()

    def _wake_writers(self) -> None:
        while self._writers:
            self._writers.pop().set_result(None)

    async def _reconnect(self, until: float) -> None:
        for session in list(_kept_open):
            session.release_if_finished()
        with local_failures():
            joined = await asyncio.to_thread(self._connector.connect, until)

        def watch(old: ClientLink | None, link: ClientLink | None) -> None:
            if (loop := self._loop()) is None or loop.is_closed():
                return
            if old is not None:
                loop.remove_writer(old.fds[0])
                for fd in old.fds:
                    loop.remove_reader(fd)
                self._wake_writers()
            for fd in link.fds if link else ():
                loop.add_reader(fd, self._after_send, connection)

        connection = self._connection = Connection(self._connector, joined, watch)
        exiting.close_at_exit(self)
        watch(None, joined.link)


# Sessions that may have submitted requests out. They are kept open even if their loop or client is discarded.
_kept_open: set[AsyncSession] = set()


def _wake(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)


def _seconds_until(when: float) -> float | None:
    return None if when == math.inf else when - time.monotonic()
