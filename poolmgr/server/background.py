"""The threads of `@poolmgr.background`."""

import inspect
import os
import signal
import threading
from collections.abc import Callable, Iterable
from typing import Any

from poolmgr.runtime import linux
from poolmgr.runtime.status_page import StatusPage, own_traceback
from poolmgr.server import exiting


class Background:
    def __init__(self, functions: Iterable[Callable[[Any], Any]], notes: StatusPage) -> None:
        self._notes = notes
        self._stopping = threading.Event()
        self._threads = [threading.Thread(target=self._run, args=(each,), daemon=True) for each in functions]

    def start(self) -> None:
        if self._threads:
            signal.signal(linux.SIGCLOSING, lambda *_: self._stopping.set())
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        if self._threads:
            signal.signal(
                linux.SIGCLOSING, signal.SIG_IGN
            )  # its handler would wait for the lock that `set` holds
        self._stopping.set()
        for thread in self._threads:
            thread.join()

    def _run(self, function: Callable[[Any], Any]) -> None:
        # Signals must reach the main thread, to interrupt its wait.
        signal.pthread_sigmask(signal.SIG_BLOCK, [linux.SIGCLOSING])
        try:
            with exiting.ending_forks():
                result = function(self._stopping)
            if inspect.iscoroutine(result):
                import asyncio

                asyncio.run(exiting.awaited(result))
        except BaseException as error:
            try:
                account = own_traceback(error)
                self._notes.leave(account)
                exiting.say(account)
            finally:
                os._exit(1)
