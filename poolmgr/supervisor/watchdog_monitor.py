"""The part of the supervisor that resumes a stopped watchdog, and restarts a dead one."""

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

HUNG_AFTER = 10  # checks, a second apart. Unlike a clock, a count ignores a pause of the whole machine.


class WatchdogMonitor:
    def __init__(
        self, poller: Poller, handles: DomainHandles, events: Events, watchdog: linux.Process
    ) -> None:
        self._poller = poller
        self._handles = handles
        self._events = events
        self._board = Board(handles.fds.board)
        self._child: subprocess.Popen[bytes] | None = None
        self._stopped_checks = 0  # consecutive checks that found the watchdog stopped by a signal
        self._watchdog = watchdog
        self._pidfd = watchdog.open()
        if self._pidfd is not None:
            poller.add(self._pidfd, self._restart_if_dead)

    def put_in_charge(self) -> None:
        """Name this supervisor's watchdog on the board. During an upgrade, that is the commit."""
        replaced = linux.Process(*self._board.watchdog.read() or self._watchdog)
        self._board.watchdog.write(self._watchdog)
        if replaced != self._watchdog:
            replaced.send_signals(signal.SIGCONT)  # it must run to notice, and to exit

    def check(self, *, last: bool = False) -> None:
        """Check the watchdog, once a second. At the `last` check, a stopped watchdog is resumed at once."""
        stopped = False
        with contextlib.suppress(psutil.Error):
            stopped = psutil.Process(self._watchdog.pid).status() == psutil.STATUS_STOPPED
        self._stopped_checks = self._stopped_checks + 1 if stopped else 0
        if stopped and self._pidfd is not None and (last or self._stopped_checks >= HUNG_AFTER):
            linux.send_signal(self._pidfd, signal.SIGCONT)
        self._restart_if_dead()

    def kill(self) -> None:
        if self._pidfd is not None:
            linux.send_signal(self._pidfd, signal.SIGKILL)
            linux.readable(self._pidfd, 0.2)

    def _restart_if_dead(self) -> None:
        if self._pidfd is not None:
            if not linux.readable(self._pidfd, 0):
                return
            self._poller.remove(self._pidfd)
            os.close(self._pidfd)
            self._pidfd = None
            if self._child is not None and self._child.wait() > 0:
                return  # it has failed by itself, so the next check is soon enough to try again
        try:
            self._child = self._handles.spawn_watchdog()
        except OSError as error:
            message = f"the watchdog has died, and cannot be started: {error}"
            self._events.log("error", "watchdog_lost", message)
            return
        self._watchdog = linux.Process.of(self._child.pid)
        self.put_in_charge()
        self._pidfd = linux.watch_child(self._child.pid)
        self._poller.add(self._pidfd, self._restart_if_dead)
        self._events.log("error", "watchdog_restarted", "the watchdog had died, and has been started again")
