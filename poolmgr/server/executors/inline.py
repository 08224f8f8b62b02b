"""Runs one request at a time, in the main thread."""

from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any

from poolmgr.server.executors.base import Executor
from poolmgr.server.invocation import Invocation
from poolmgr.server.link import SharedLink
from poolmgr.server.spawn.output import OutputFile

if TYPE_CHECKING:
    from poolmgr.server.event_loop import EventLoop


class InlineExecutor(Executor):
    """A stream needs the supervisor's `more` and `cancel` while it runs, so it calls `serve_once` itself."""

    def __init__(
        self,
        link: SharedLink,
        files: list[OutputFile],
        shared_loop: Callable[[], "EventLoop"],
        serve_once: Callable[[], None],
    ) -> None:
        super().__init__(link, files)
        self._shared_loop = shared_loop
        self._serve_once = serve_once

    def submit(self, invocation: Invocation) -> None:
        self._link.answer(self._answer(invocation))

    def complete(self, invocation: Invocation, coroutine: Coroutine[Any, Any, Any]) -> Any:
        return self._loop().complete(
            coroutine, invocation, self._serve_once if invocation.is_stream else None
        )

    def pause(self, invocation: Invocation) -> None:
        while invocation.is_paused or (invocation.is_stream and self._link.has_message()):
            self._serve_once()

    def stop(self) -> None:
        """There are no threads to end."""

    def _loop(self) -> "EventLoop":
        return self._shared_loop()
