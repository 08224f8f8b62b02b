"""What the three executors share."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any

from poolmgr.server.invocation import Invocation
from poolmgr.server.link import SharedLink
from poolmgr.server.spawn.output import OutputFile
from poolmgr.server.streams import Flusher, ItemStream
from poolmgr.wire.codec import Header
from poolmgr.wire.transport import Message

if TYPE_CHECKING:
    from poolmgr.server.event_loop import EventLoop


class Executor(ABC):
    """Runs invocations, and sends their replies. `invocation.Runner` describes the methods that they call."""

    def __init__(self, link: SharedLink, files: list[OutputFile]) -> None:
        self.files = files
        self._link = link
        self._flusher = Flusher(link)

    @abstractmethod
    def submit(self, invocation: Invocation) -> None: ...

    @abstractmethod
    def complete(self, invocation: Invocation, coroutine: Coroutine[Any, Any, Any]) -> Any: ...

    @abstractmethod
    def stop(self) -> None:
        """End the executor's threads, once every invocation has been answered."""

    @abstractmethod
    def _loop(self) -> "EventLoop":
        """Return the event loop of the running task."""

    def open_stream(self, call: Header) -> ItemStream:
        return ItemStream(call["attempt"], call["stream"], self._link, self._flusher)

    def pause(self, invocation: Invocation) -> None:
        while invocation.is_paused:
            resumed = threading.Event()
            invocation.resume = resumed.set
            if invocation.is_paused:
                resumed.wait()

    async def pause_task(self, invocation: Invocation) -> None:
        await self._loop().pause(invocation)

    async def call_plain(self, function: Callable[[], Any]) -> Any:
        return await self._loop().call_outside(function)

    def _answer(self, invocation: Invocation) -> list[Message]:
        """Run an invocation in this thread, and return its replies."""
        answers: list[Message] = []
        if invocation.service.needs_loop:
            answers += self.complete(invocation, invocation.answer())
        else:
            try:
                invocation.answer().send(None)  # it never suspends, so one step takes it to its end
            except StopIteration as end:
                answers += end.value
        return answers
