"""The supervisor watches its watchdog, and replaces it."""

import contextlib
import os
import signal
import subprocess

import psutil

from poolmgr import linux
from poolmgr.server.board import Board
from poolmgr.supervisor.events import Events
from poolmgr.supervisor.holdings import Holdings
from poolmgr.supervisor.loop import Loop
from poolmgr.supervisor.watchdog import HUNG_AFTER


class Guard:
    def __init__(self, loop: Loop, holdings: Holdings, events: Events) -> None:
        self._loop = loop
        self._holdings = holdings
        self._events = events
        self._board = Board(holdings.fds.board)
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
            self._child = self._holdings.pass_to("watchdog")
        except OSError as error:
            self._events.log(
                "error", "watchdog_lost", f"the watchdog has died, and cannot be started: {error}"
            )
            return
        self._board.watchdog.write(linux.Process.of(self._child.pid))
        self._pidfd = linux.watch_child(self._child.pid)
        self._loop.add(self._pidfd, self._check)
        self._events.log("error", "watchdog_restarted", "the watchdog had died, and has been started again")
