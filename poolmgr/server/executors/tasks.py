"""Runs async services as tasks on the server's one event loop, and plain ones in threads, for CONCURRENCY."""

from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any

from poolmgr.server.executors.threads import ThreadExecutor
from poolmgr.server.invocation import Invocation
from poolmgr.server.link import SharedLink
from poolmgr.server.spawn.output import OutputFile

if TYPE_CHECKING:
    from poolmgr.server.event_loop import EventLoop


class TaskExecutor(ThreadExecutor):
    def __init__(
        self, link: SharedLink, files: list[OutputFile], minimum: int, maximum: int, loop: "EventLoop"
    ) -> None:
        super().__init__(link, files, minimum, maximum)
        self._shared_loop = loop

    def submit(self, invocation: Invocation) -> None:
        if invocation.service.needs_loop:
            self._shared_loop.start(self._answer_as_task(invocation))
        else:
            super().submit(invocation)

    def complete(self, invocation: Invocation, coroutine: Coroutine[Any, Any, Any]) -> Any:
        return self._shared_loop.complete_from_thread(coroutine, invocation)

    async def call_plain(self, function: Callable[[], Any]) -> Any:
        return await self._shared_loop.call_outside(function, self._run_in_thread)

    def _loop(self) -> "EventLoop":
        return self._shared_loop

    async def _answer_as_task(self, invocation: Invocation) -> None:
        self._shared_loop.let_cancel(invocation)
        try:
            self._link.answer(await invocation.answer())
        except (Exception, SystemExit) as error:
            self._link.crash(error)
