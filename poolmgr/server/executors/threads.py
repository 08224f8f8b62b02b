"""Runs each request in a thread, for MAXDISPATCHTHREADS above 1."""

import contextlib
import functools
import queue
import threading
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any

from poolmgr.server.api import registry
from poolmgr.server.executors.base import Executor
from poolmgr.server.exiting import ending_forks
from poolmgr.server.invocation import Invocation
from poolmgr.server.link import SharedLink
from poolmgr.server.spawn.output import OutputFile
from poolmgr.wire.transport import Message

if TYPE_CHECKING:
    from poolmgr.server.event_loop import EventLoop

# A function to run, and one that takes its result.
_Work = tuple[Callable[[], Any], Callable[[Any], object]]


class ThreadExecutor(Executor):
    """Threads start as they are needed, and last as long as the server."""

    def __init__(self, link: SharedLink, files: list[OutputFile], minimum: int, maximum: int) -> None:
        super().__init__(link, files)
        self._maximum = maximum
        self._queue: queue.SimpleQueue[_Work | None] = queue.SimpleQueue()
        self._unfinished: set[_Work] = set()
        self._threads: list[threading.Thread] = []
        self._local = threading.local()
        started: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()
        for _ in range(max(1, minimum)):
            self._add_thread(started.put)
        for _ in self._threads:
            if (error := started.get()) is not None:
                raise error

    def submit(self, invocation: Invocation) -> None:
        """If the invocation is cancelled while it waits for a thread, it is answered at once."""
        unclaimed = threading.Lock()

        def answer_once() -> list[Message]:
            return self._answer(invocation) if unclaimed.acquire(blocking=False) else []

        if not invocation.service.needs_loop:
            invocation.interrupt = lambda: self._link.answer(answer_once())
        self._run_in_thread(answer_once, self._link.answer)

    def complete(self, invocation: Invocation, coroutine: Coroutine[Any, Any, Any]) -> Any:
        """Each request has an event loop of its own."""
        from poolmgr.server.event_loop import EventLoop

        loop = self._local.loop = EventLoop()
        try:
            return loop.complete(coroutine, invocation)
        finally:
            loop.close()

    def stop(self) -> None:
        for _ in self._threads:
            self._queue.put(None)
        for thread in self._threads:
            thread.join()

    def _loop(self) -> "EventLoop":
        loop: EventLoop = self._local.loop
        return loop

    def _run_in_thread(self, function: Callable[[], Any], deliver: Callable[[Any], object]) -> None:
        self._unfinished.add(work := (function, deliver))
        self._queue.put(work)
        if len(self._threads) < min(len(self._unfinished), self._maximum):
            with contextlib.suppress(RuntimeError):  # no more are allowed, so the work waits for a thread
                self._add_thread(lambda _: None)

    def _add_thread(self, on_started: Callable[[BaseException | None], object]) -> None:
        name = f"poolmgr-{len(self._threads) + 1}"
        self._threads.append(self._link.start_thread(name, functools.partial(self._run, on_started)))

    def _run(self, on_started: Callable[[BaseException | None], object]) -> None:
        try:
            _run_hooks(registry.on_thread_start)
        except BaseException as error:
            on_started(error)
            raise
        on_started(None)
        while self._run_next():
            pass
        _run_hooks(registry.on_thread_stop)

    def _run_next(self) -> bool:
        if (work := self._queue.get()) is None:
            return False
        function, deliver = work
        result = function()
        self._unfinished.remove(work)  # this comes first, or the next request could start a needless thread
        deliver(result)
        return True


def _run_hooks(hooks: list[Callable[[], Any]]) -> None:
    for hook in hooks:
        with ending_forks():
            hook()
