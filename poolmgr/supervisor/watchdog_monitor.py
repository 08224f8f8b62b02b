"""The supervisor watches its watchdog, and replaces it."""

import contextlib
import os
import signal
import subprocess

import psutil

from poolmgr.runtime import linux
from poolmgr.runtime.board import Board
from poolmgr.runtime.events import Events
from poolmgr.supervisor.handles import DomainHandles
from poolmgr.supervisor.poller import Poller
from poolmgr.supervisor.watchdog import HUNG_AFTER


class WatchdogMonitor:
    def __init__(self, loop: Poller, handles: DomainHandles, events: Events) -> None:
        self._loop = loop
        self._handles = handles
        self._events = events
        self._board = Board(handles.fds.board)
        self._child: subprocess.Popen[bytes] | None = None
        self._frozen = 0  # looks in a row
        self._pidfd = linux.Process(*self._board.watchdog.read()).open()
        if self._pidfd is not None:
            loop.add(self._pidfd, self._check)

    def look(self, *, last: bool = False) -> None:
        frozen = False
        with contextlib.suppress(psutil.Error):
            frozen = psutil.Process(self._board.watchdog.read()[0]).status() == psutil.STATUS_STOPPED
        self._frozen = self._frozen + 1 if frozen else 0
        if frozen and self._pidfd is not None and (last or self._frozen >= HUNG_AFTER):
            linux.send_signal(self._pidfd, signal.SIGCONT)
        self._check()

    def dismiss(self) -> None:
        if self._pidfd is not None:
            linux.send_signal(self._pidfd, signal.SIGKILL)
            linux.readable(self._pidfd, 0.2)

    def _check(self) -> None:
        if self._pidfd is not None:
            if not linux.readable(self._pidfd, 0):
                return
            self._loop.remove(self._pidfd)
            os.close(self._pidfd)
            self._pidfd = None
            if self._child is not None:
                self._child.wait()
        try:
            self._child = self._handles.spawn("watchdog")
        except OSError as error:
            self._events.log(
                "error", "watchdog_lost", f"the watchdog has died, and cannot be started: {error}"
            )
            return
        self._board.watchdog.write(linux.Process.of(self._child.pid))
        self._pidfd = linux.watch_child(self._child.pid)
        self._loop.add(self._pidfd, self._check)
        self._events.log("error", "watchdog_restarted", "the watchdog had died, and has been started again")
