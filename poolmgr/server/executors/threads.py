"""The threads of a server with MAXDISPATCHTHREADS above 1. Only the main thread touches the link."""

import contextlib
import os
import queue
import select
import signal
import sys
import threading
from collections.abc import Callable

from poolmgr.runtime import linux
from poolmgr.server.api import registry
from poolmgr.server.exiting import ending_forks
from poolmgr.wire.codec import Header, Payload
from poolmgr.wire.transport import Message, ServerLink


class Threads:
    """They start as they are needed, and last as long as the server."""

    def __init__(self, answer: Callable[[Header, Payload], Message], fewest: int, most: int) -> None:
        self._answer, self._most = answer, most
        self._work: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
        self._done: queue.SimpleQueue[Message | BaseException | None] = queue.SimpleQueue()
        self._bell = linux.doorbell()
        self._threads: list[threading.Thread] = []
        self.busy = 0
        for _ in range(fewest):
            self._add()
        for _ in range(fewest):
            if isinstance(fault := self._done.get(), BaseException):
                raise fault

    def begin(self, header: Header, payload: Payload) -> None:
        self.busy += 1
        self._work.put((header, payload))
        if len(self._threads) < min(self.busy, self._most):
            self._add()

    def replies(self, link: ServerLink) -> list[Message]:
        """Waits for some, or for a message on the link. What has ended a thread is raised here."""
        poller = select.poll()
        for fd in (self._bell, link.fd):
            poller.register(fd, select.POLLIN)
        if self._done.empty() and not link.readable():
            poller.poll()
        with contextlib.suppress(BlockingIOError):
            os.read(self._bell, 8)
        found: list[Message] = []
        while not self._done.empty():
            if isinstance(news := self._done.get(), BaseException):
                if not found:
                    raise news
                self._done.put(news)  # once these have been sent
                break
            if news is not None:
                found.append(news)
        self.busy -= len(found)
        return found

    def stop(self) -> None:
        for _ in self._threads:
            self._work.put(None)
        for thread in self._threads:
            thread.join()

    def _add(self) -> None:
        self._threads.append(
            threading.Thread(target=self._run, name=f"poolmgr-{len(self._threads) + 1}", daemon=True)
        )
        self._threads[-1].start()

    def _run(self) -> None:
        signal.pthread_sigmask(
            signal.SIG_BLOCK, [linux.SIGCLOSING]
        )  # it must interrupt the main thread's wait
        try:
            for hook in registry.on_thread_start:
                with ending_forks():
                    hook()
            self._tell(None)
            for header, payload in iter(self._work.get, None):
                reply, payload = self._answer(header, payload)
                self._tell((reply | {"attempt": header["attempt"]}, payload))
            for hook in registry.on_thread_stop:
                with ending_forks():
                    hook()
        except BaseException as error:
            self._tell(error)

    def _tell(self, news: Message | BaseException | None) -> None:
        self._done.put(news)
        os.write(self._bell, (1).to_bytes(8, sys.byteorder))
