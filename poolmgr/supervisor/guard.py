"""The supervisor watches its watchdog, and replaces it."""

import os
import subprocess

from poolmgr import linux
from poolmgr.server.board import Board
from poolmgr.supervisor.events import Events
from poolmgr.supervisor.holdings import Holdings
from poolmgr.supervisor.loop import Loop


class Guard:
    def __init__(self, loop: Loop, holdings: Holdings, events: Events) -> None:
        self._loop = loop
        self._holdings = holdings
        self._events = events
        self._board = Board(holdings.fds.board)
        self._child: subprocess.Popen[bytes] | None = None
        self._pidfd = linux.Process(*self._board.watchdog.read()).open()
        if self._pidfd is not None:
            loop.add(self._pidfd, self.check)

    def check(self) -> None:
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
        self._loop.add(self._pidfd, self.check)
        self._events.log("error", "watchdog_restarted", "the watchdog had died, and has been started again")
