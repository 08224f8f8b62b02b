"""The watchdog: the process that restarts a dead or hung supervisor, and cleans up after the last one.

It has already imported the supervisor's modules, so a start is only a fork.
"""

import contextlib
import os
import signal
import socket
import sys
import time
import traceback
from typing import NoReturn

from poolmgr.backoff import backoff
from poolmgr.client import admin
from poolmgr.errors import Refused
from poolmgr.runtime import linux
from poolmgr.runtime.board import Board
from poolmgr.runtime.descendants import end_descendants
from poolmgr.runtime.logs import written_since
from poolmgr.runtime.process import describe, set_title, signal_pipe
from poolmgr.supervisor.handles import DomainHandles
from poolmgr.supervisor.main import supervise
from poolmgr.supervisor.upgrade.progress import Progress
from poolmgr.supervisor.upgrade.rollback import await_commit_or_roll_back
from poolmgr.supervisor.watchdog_monitor import HUNG_AFTER
from poolmgr.wire.json_lines import is_admin, line, make_reply, messages

_STABLE_AFTER = 1.0  # seconds that a supervisor must run for the restart delay to be reset
# Each pair is the first delay and the longest. Callers wait meanwhile, so only a supervisor that cannot
# start at all gets a long one.
_CRASH_DELAYS = 0.01, 0.2
_FAILED_START_DELAYS = 0.05, 2.0
_MAX_FAILED_STARTS = 3  # after this many in a row, the watchdog answers waiting commands
_MAX_ERROR_LOG = 2**20


def _log_failure(reason: str) -> None:
    with contextlib.suppress(OSError):
        os.write(2, f"the watchdog cannot write to the domain's board: {reason}\n".encode())


class Watchdog:
    def __init__(self, handles: DomainHandles) -> None:
        linux.adopt_orphans()
        self._handles = handles
        self._process = linux.Process.of(os.getpid())
        self._board = Board(handles.fds.board, _log_failure)
        self._signals = signal_pipe(signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
        self._pid = 0
        self._log_start = 0  # the size of the error log when this supervisor started
        self._status: int | None = None
        set_title(f"{handles.directory.name} watchdog")

    def take_charge(self) -> None:
        """Be the watchdog of a new domain, or replace a dead one, unless an upgrade has done so first."""
        board = self._board
        if not (named := board.watchdog.read()) or linux.Process(*named).wait(0):
            board.watchdog.write(self._process)
        self._log_start = os.fstat(2).st_size
        if self._is_handing_over():
            await_commit_or_roll_back(board, self._process, self._log_start)
        if self._is_in_charge():
            known = board.supervisor.read()
            self.run(linux.Process(*known).open() if known else None)

    def run(self, pidfd: int | None = None) -> None:
        """Keep a supervisor running, beginning with the one that `pidfd` refers to, if any."""
        board = self._board
        quick_exits = failed_starts = 0
        while pidfd is not None or not board.stopped.read():
            started, heartbeat = time.monotonic(), board.heartbeat.read()
            self._log_start = os.fstat(2).st_size
            hung = self._watch(self._start() if pidfd is None else pidfd)
            pidfd = None
            if self._is_handing_over():
                await_commit_or_roll_back(board, self._process, self._log_start)
                if not self._is_in_charge():
                    return
            elif not self._is_in_charge():  # this is a standby, and its supervisor has not committed
                self._record_exit(hung)
                return
            elif not board.stopped.read():
                cause, detail = self._record_exit(hung)
                quick_exits = quick_exits + 1 if time.monotonic() - started < _STABLE_AFTER else 1
                start_failed = board.heartbeat.read() == heartbeat and (self._status or 0) > 0
                failed_starts = failed_starts + 1 if start_failed else 0
                time.sleep(
                    backoff(failed_starts, *_FAILED_START_DELAYS) or backoff(quick_exits - 1, *_CRASH_DELAYS)
                )
                if failed_starts >= _MAX_FAILED_STARTS:
                    self._answer_commands(f"the supervisor cannot be started again: it {cause}", detail)
                self._trim_error_log()
        self._handles.release()
        end_descendants()

    def _is_in_charge(self) -> bool:
        return linux.Process(*self._board.watchdog.read()) == self._process

    def _is_handing_over(self) -> bool:
        return Progress.read(self._board).is_leaving(self._handles.code.digest)

    def _start(self) -> int:
        """Start a supervisor, and return its pidfd."""
        while True:
            try:
                self._pid, self._status = os.fork(), None
            except OSError:  # out of memory or of processes, for now
                time.sleep(1)
                continue
            if self._pid == 0:
                self._become_supervisor()
            self._board.supervisor.write(linux.Process.of(self._pid))
            return linux.watch_child(self._pid)

    def _become_supervisor(self) -> NoReturn:
        try:
            os.setsid()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            if (wakeup := signal.set_wakeup_fd(-1)) >= 0:  # newer Pythons forget it at a fork
                os.close(wakeup)
            os.close(self._signals)
            self._board.supervisor.write(linux.Process.of(os.getpid()))
            if os.getppid() == self._process.pid:  # or another watchdog may have started a supervisor already
                supervise(self._handles, self._process)
            os._exit(0)
        except SystemExit as stop:
            print(stop, file=sys.stderr)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def _watch(self, pidfd: int) -> bool:
        """Wait for the supervisor to exit. Return True if it hung and had to be killed."""
        poller = linux.read_poller(pidfd, self._signals)
        heartbeat, missed, check_at = None, 0, time.monotonic() + 1
        while True:
            events = dict(poller.poll(max(0, check_at - time.monotonic()) * 1000))
            if self._signals in events and {signal.SIGTERM, signal.SIGINT} & set(os.read(self._signals, 256)):
                admin.send_nowait(self._handles.directory, {"command": "shutdown"})
            self._reap()
            if pidfd in events:
                os.close(pidfd)
                return missed >= HUNG_AFTER
            if time.monotonic() >= check_at:
                last, heartbeat = heartbeat, self._board.heartbeat.read()
                missed = missed + 1 if heartbeat == last else 0
                check_at = time.monotonic() + 1
                self._trim_error_log()
                if missed >= HUNG_AFTER:
                    linux.send_signal(pidfd, linux.SIGSTACK)
                    linux.readable(pidfd, 0.2)
                    linux.send_signal(pidfd, signal.SIGKILL)

    def _reap(self) -> None:
        """Reap the supervisor, and any keepers that were orphaned when their template exited."""
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._pid:
                    self._status = os.waitstatus_to_exitcode(ended[1])

    def _record_exit(self, hung: bool) -> tuple[str, str]:
        detail = written_since(2, self._log_start)
        cause = "ended" if self._status is None else describe(self._status)
        if hung:
            cause = f"did nothing for {HUNG_AFTER} s, and was killed"
        elif "Too many open files" in detail:
            cause = (
                "ran out of file descriptors (each connection takes one: raise `ulimit -Hn` or LimitNOFILE)"
            )
        if not self._board.last_exit.write({"cause": cause, "detail": detail}):
            self._board.last_exit.write({"cause": cause, "detail": ""})
        if (self._status or 0) > 0 and not self._board.booted.read():
            self._board.failure.write({"message": f"the supervisor {cause}", "detail": detail})
            self._board.stopped.write(True)
        return cause, detail

    def _answer_commands(self, message: str, detail: str) -> None:
        """Answer waiting commands while there is no supervisor. Only `shutdown` can succeed."""
        with socket.socket(fileno=os.dup(self._handles.fds.control)) as listener:
            while linux.readable(listener.fileno(), 0):
                connection, _ = listener.accept()
                with connection, contextlib.suppress(OSError, ValueError, AttributeError):
                    connection.settimeout(1)
                    result: object = Refused(message, detail)
                    if next(messages(connection), {}).get("command") == "shutdown" and is_admin(connection):
                        self._board.stopped.write(True)
                        result = {"unfinished": 0, "processes": [self._board.watchdog.read()]}
                    connection.sendall(line(make_reply(result)))

    def _trim_error_log(self) -> None:
        with contextlib.suppress(OSError):
            if os.fstat(2).st_size > _MAX_ERROR_LOG:
                os.ftruncate(2, 0)
                self._log_start = 0


def main() -> None:
    Watchdog(DomainHandles.inherited()).take_charge()
