"""The threads of a server with MAXDISPATCHTHREADS above 1. Only the main thread touches the link."""

import contextlib
import os
import queue
import signal
import sys
import threading
from collections.abc import Callable

from poolmgr.runtime import linux
from poolmgr.server.api import registry
from poolmgr.server.exiting import ending_forks
from poolmgr.wire.codec import Header, Payload
from poolmgr.wire.transport import Message, ServerLink


class ThreadExecutor:
    """Runs services in threads, which start as they are needed and last as long as the server."""

    def __init__(self, answer: Callable[[Header, Payload], Message], minimum: int, maximum: int) -> None:
        self._answer, self._maximum = answer, maximum
        self._requests: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
        self._results: queue.SimpleQueue[Message | BaseException | None] = queue.SimpleQueue()
        self._wakeup_fd = linux.eventfd()
        self._threads: list[threading.Thread] = []
        self.busy = 0
        for _ in range(max(1, minimum)):
            self._add_thread()
        for _ in self._threads:
            if isinstance(error := self._results.get(), BaseException):
                raise error

    def submit(self, header: Header, payload: Payload) -> None:
        self.busy += 1
        self._requests.put((header, payload))
        if len(self._threads) < min(self.busy, self._maximum):
            self._add_thread()

    def replies(self, link: ServerLink) -> list[Message]:
        """Wait for replies, or for a message on the link. Raise any exception that has ended a thread."""
        if self._results.empty() and not link.readable():
            linux.read_poller(self._wakeup_fd, link.fd).poll()
        with contextlib.suppress(BlockingIOError):
            os.read(self._wakeup_fd, 8)
        replies: list[Message] = []
        while not self._results.empty():
            if isinstance(result := self._results.get(), BaseException):
                if not replies:
                    raise result
                self._results.put(result)  # it is raised after these replies have been sent
                break
            if result is not None:
                replies.append(result)
        self.busy -= len(replies)
        return replies

    def stop(self) -> None:
        for _ in self._threads:
            self._requests.put(None)
        for thread in self._threads:
            thread.join()

    def _add_thread(self) -> None:
        name = f"poolmgr-{len(self._threads) + 1}"
        self._threads.append(threading.Thread(target=self._run, name=name, daemon=True))
        self._threads[-1].start()

    def _run(self) -> None:
        # The signal must reach the main thread, to interrupt its wait.
        signal.pthread_sigmask(signal.SIG_BLOCK, [linux.SIGCLOSING])
        try:
            for hook in registry.on_thread_start:
                with ending_forks():
                    hook()
            self._post_result(None)  # the thread has started
            for header, payload in iter(self._requests.get, None):
                self._post_result(self._answer(header, payload))
            for hook in registry.on_thread_stop:
                with ending_forks():
                    hook()
        except BaseException as error:
            self._post_result(error)

    def _post_result(self, result: Message | BaseException | None) -> None:
        self._results.put(result)
        os.write(self._wakeup_fd, (1).to_bytes(8, sys.byteorder))
