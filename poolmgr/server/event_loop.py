"""An event loop that a server runs in turns. Between them, it reads messages and calls plain functions.

Only a server that has `async def` functions imports this module, and with it asyncio.
"""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import functools
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any

from poolmgr.server import exiting
from poolmgr.server.invocation import Invocation

# This runs its first argument outside the event loop, and then passes the result to its second.
_Submit = Callable[[Callable[[], Any], Callable[[Any], object]], None]


class EventLoop:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._in_turn = False
        self._plain_calls: deque[Callable[[], object]] = deque()

    def make_current(self) -> None:
        """Make this the thread's event loop. If a plain function has closed it, replace it first."""
        if self._loop.is_closed():
            exiting.print_error("the application has closed the server's event loop, so a new one is made\n")
            self._loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self._loop)

    def run_until_readable(self, *fds: int) -> None:
        self.make_current()
        for fd in fds:
            self._loop.add_reader(fd, self._end_turn)
        try:
            self._run_turn()
        finally:
            for fd in fds:
                self._loop.remove_reader(fd)

    def start(self, coroutine: Coroutine[Any, Any, None]) -> None:
        self._loop.create_task(coroutine)

    def complete(
        self,
        coroutine: Coroutine[Any, Any, Any],
        invocation: Invocation | None = None,
        run_turn: Callable[[], None] | None = None,
    ) -> Any:
        """Run a coroutine to its end. `run_turn` is a function that runs this loop, and does more besides."""
        self.make_current()
        task = self._loop.create_task(self._as_task(coroutine, invocation))
        task.add_done_callback(self._end_turn)
        try:
            while not task.done():
                (run_turn or self._run_turn)()
                while self._plain_calls:
                    self._plain_calls.popleft()()
        finally:
            if task.done() and not task.cancelled():
                task.exception()  # or asyncio would log a SystemExit as never retrieved
        return task.result()

    def complete_from_thread(
        self, coroutine: Coroutine[Any, Any, Any], invocation: Invocation | None = None
    ) -> Any:
        """Have the thread that runs this loop run a coroutine, and wait for its result."""
        try:
            return asyncio.run_coroutine_threadsafe(self._as_task(coroutine, invocation), self._loop).result()
        except concurrent.futures.CancelledError:
            raise asyncio.CancelledError from None

    def let_cancel(self, invocation: Invocation) -> None:
        """Let the invocation's cancel interrupt the running task."""
        task = asyncio.current_task(self._loop)
        assert task is not None
        invocation.interrupt = functools.partial(self._call_soon, task.cancel)
        if invocation.cancelled:
            invocation.interrupt()

    async def pause(self, invocation: Invocation) -> None:
        """Let other tasks run, and then wait until the invocation is not paused. Raise if it is cancelled."""
        await asyncio.sleep(0)
        while invocation.is_paused:
            resumed = asyncio.Event()
            invocation.resume = functools.partial(self._call_soon, resumed.set)
            if invocation.is_paused:
                await resumed.wait()
        if invocation.cancelled:  # the task's cancel is due, and must land here and not in the clean-up
            await asyncio.sleep(0)
            raise asyncio.CancelledError  # the generator has suppressed an earlier one

    async def call_outside(self, function: Callable[[], Any], submit: _Submit | None = None) -> Any:
        """Call a plain function, by `submit` or else between two turns of `complete`.

        The function cannot be interrupted, so once it has begun, a cancel takes effect only when it returns.
        """
        context, done, cancel = contextvars.copy_context(), asyncio.Event(), None
        outcome: concurrent.futures.Future[Any] = concurrent.futures.Future()

        def call() -> None:
            try:
                if outcome.set_running_or_notify_cancel():
                    outcome.set_result(context.run(function))
            except BaseException as error:
                outcome.set_exception(error)

        (submit or self._call_between_turns)(call, lambda _: self._call_soon(done.set))
        while not done.is_set():
            try:
                await done.wait()
            except asyncio.CancelledError as error:
                if outcome.cancel():
                    raise
                cancel = error
        result = outcome.result()
        if cancel is not None:
            raise cancel
        return result

    def end_tasks(self) -> None:
        """Cancel the tasks that remain, and wait for them."""
        if self._loop.is_closed():
            return
        if tasks := asyncio.all_tasks(self._loop):
            for task in tasks:
                task.cancel()
            self._loop.run_until_complete(exiting.awaited(asyncio.wait(tasks)))
        self._loop.run_until_complete(exiting.awaited(self._loop.shutdown_asyncgens()))

    def close(self) -> None:
        self.end_tasks()
        asyncio.set_event_loop(None)
        self._loop.close()

    async def _as_task(self, coroutine: Coroutine[Any, Any, Any], invocation: Invocation | None) -> Any:
        if invocation is None:
            return await exiting.awaited(coroutine)
        self.let_cancel(invocation)
        return await coroutine

    def _call_between_turns(self, function: Callable[[], Any], deliver: Callable[[Any], object]) -> None:
        self._plain_calls.append(lambda: deliver(function()))
        self._end_turn()

    def _call_soon(self, callback: Callable[[], object]) -> None:
        with contextlib.suppress(RuntimeError):  # the loop was one request's own, and has been closed
            self._loop.call_soon_threadsafe(callback)

    def _run_turn(self) -> None:
        self._in_turn = True
        try:
            with exiting.ending_forks():
                self._loop.run_forever()
        finally:
            self._in_turn = False

    def _end_turn(self, _: object = None) -> None:
        if self._in_turn:  # otherwise a plain function is running the loop for itself
            self._loop.stop()
