"""The threads of `@poolmgr.background`."""

import inspect
import os
import signal
from collections.abc import Callable, Iterable
from threading import Event, Thread
from typing import Any

from poolmgr.runtime import linux
from poolmgr.runtime.status_page import StatusPage, own_traceback
from poolmgr.server import exiting


class BackgroundThreads:
    def __init__(self, functions: Iterable[Callable[[Any], Any]], status_page: StatusPage) -> None:
        self._status_page = status_page
        self._stopping = Event()
        self._threads = [Thread(target=self._run, args=(function,), daemon=True) for function in functions]

    def start(self) -> None:
        if self._threads:
            signal.signal(linux.SIGCLOSING, lambda *_: self._stopping.set())
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        if self._threads:
            # The signal's handler would wait for the lock that `set` holds.
            signal.signal(linux.SIGCLOSING, signal.SIG_IGN)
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
                exiting.run_coroutine(result)
        except BaseException as error:
            try:
                exiting.report_crash(own_traceback(error), self._status_page)
            finally:
                os._exit(1)
