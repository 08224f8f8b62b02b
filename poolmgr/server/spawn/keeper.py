"""The parent of one server.

The supervisor cannot be, since servers outlive it. The keeper logs the server's output, passes signals
on, ends its descendants, and leaves an account of its end on the board. It takes three signals: SIGTERM
(ask the server to stop), SIGQUIT (get its stack, then kill it) and SIGCLOSING (passed on).

A program that is asked to stop may be only a shell or a start script. So when it has exited, its
descendants get the stop signal too, and the keeper waits for them until it is told to kill.
"""

import os
import select
import signal
import time
import traceback
from functools import partial

from poolmgr.config.settings import Kind
from poolmgr.runtime import linux
from poolmgr.runtime.board import Board
from poolmgr.runtime.descendants import end_descendants, signal_descendants
from poolmgr.runtime.process import describe, set_title, signal_pipe
from poolmgr.runtime.spawn_request import InheritedFds, SpawnRequest
from poolmgr.runtime.status_page import StatusPage
from poolmgr.server.spawn.output import Output, OutputFile, Pipes, output_pipe
from poolmgr.wire.json_lines import line

_STACK_WAIT = 0.2
_ORPHAN_WAIT = 3.0  # seconds that a server gets to stop once its domain has vanished


def fork_server(order: SpawnRequest, ties: InheritedFds) -> tuple[StatusPage, list[OutputFile]]:
    """Become a keeper. Returns only in the server."""
    try:
        os.setsid()
        linux.adopt_orphans()
        linux.signal_when_parent_dies(signal.SIGCONT)  # no supervisor may be left to continue it
        notes, files = StatusPage(), OutputFile.all_of(order.launch)
        output, server_output = output_pipe(order.launch.user)
        pid = os.fork()
        if pid == 0:
            os.dup2(server_output, 1)
            os.dup2(server_output, 2)
            os.close(output)
            os.close(server_output)
            return notes, files
        os.close(server_output)
        Keeper(order, ties, notes, pid, output, files).run()
    except BaseException:
        traceback.print_exc()
    os._exit(0)


class Keeper:
    def __init__(
        self,
        order: SpawnRequest,
        ties: InheritedFds,
        notes: StatusPage,
        pid: int,
        pipe: int,
        files: list[OutputFile],
    ) -> None:
        self._order = order
        self._ties = ties
        self._notes = notes
        self._pid = pid
        self._status: int | None = None  # once the server has exited
        self._output = Output(order, pid)
        self._seat = Board(ties.board, self._log_failure).seat(order.seat)
        self._pipes = Pipes(
            {pipe: self._output.add} | {file.pipe: partial(file.append, self._output) for file in files}
        )
        self._files = {file.pipe: file for file in files}
        self._python = order.launch.kind not in (Kind.EXECUTABLE, Kind.COMMAND)
        self._stop_signal = order.launch.stop_signal if order.launch.kind is Kind.COMMAND else signal.SIGTERM
        self._asked = self._killed = False

    def run(self) -> None:
        taken = (signal.SIGCHLD, signal.SIGTERM, signal.SIGQUIT, linux.SIGCLOSING)
        signals = signal_pipe(*taken)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, taken)  # a PRELOAD import may have blocked them
        self._report()
        set_title(f"keeper of {self._order.name} {self._order.group}/{self._order.srvid}")
        status = self._watch(signals)
        end_descendants()
        self._pipes.drain()
        self._output.close()
        clean = status == 0 or (self._asked and status == -self._stop_signal)
        tail = "" if clean else self._output.tail.decode(errors="replace")
        ending = {
            "cause": "was aborted" if status == -linux.SIGABORTED else describe(status),
            "detail": self._notes.text() or tail,
            "last_attempt": self._notes.attempt[0] if self._python else None,
            "clean": clean,
            "aborted": status == -linux.SIGABORTED,
        }
        if not self._seat.ending.write(ending):
            self._seat.ending.write(ending | {"detail": ""})  # this fits in the slot itself

    def _log_failure(self, reason: str) -> None:
        self._output.add(f"(the keeper cannot write to the domain's board: {reason})\n".encode())

    def _report(self) -> None:
        processes = [linux.Process.of(os.getpid()), self._pid, self._notes.fd if self._python else 0]
        if not self._seat.processes.write(processes):  # the supervisor could not watch this server
            self._kill()
        try:
            os.write(self._ties.channel, line({"seat": self._order.seat}))
        except OSError:  # the supervisor has given up on this server, or has died
            self._kill()
        os.close(self._ties.channel)

    def _watch(self, signals: int) -> int:
        poller = select.poll()
        for fd in (signals, self._ties.liveness_pipe, *self._pipes.destinations):
            poller.register(fd, select.POLLIN)
        kill_at = None
        while True:
            if kill_at is not None and time.monotonic() >= kill_at:
                self._kill()
            children_left = self._reap()
            if self._status is not None and not (children_left and self._waits_for_descendants):
                return self._status
            for fd, _ in poller.poll(None if kill_at is None else 100):
                if fd == signals:
                    for number in os.read(signals, 64):
                        self._obey(number)
                elif fd == self._ties.liveness_pipe:
                    poller.unregister(fd)
                    self._obey(signal.SIGTERM)
                    kill_at = time.monotonic() + _ORPHAN_WAIT
                elif not self._copy(fd):
                    poller.unregister(fd)

    def _copy(self, pipe: int) -> bool:
        if (file := self._files.get(pipe)) is None:
            return self._pipes.copy(pipe)
        file.copying[0] = 1
        copied = self._pipes.copy(pipe)
        file.copying[0] = 0
        return copied

    @property
    def _waits_for_descendants(self) -> bool:
        return self._asked and not self._killed and not self._python

    def _reap(self) -> bool:
        """Returns whether any child is left."""
        was_running = self._status is None
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._pid and self._status is None:
                    self._status = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:
            return False
        if was_running and self._status is not None and self._waits_for_descendants:
            signal_descendants(self._stop_signal, signal.SIGCONT)
        return True

    def _obey(self, number: int) -> None:
        if number == signal.SIGTERM:
            self._asked = True
            self._signal(self._stop_signal)
            self._signal(signal.SIGCONT)  # a stopped process could not act on the other
        elif number == signal.SIGQUIT:
            if self._python:
                self._await_stack()
            self._kill()
        elif number == linux.SIGCLOSING and self._python:
            self._signal(number)

    def _kill(self) -> None:
        self._killed = True
        self._signal(signal.SIGKILL)

    def _signal(self, number: int) -> None:
        if self._status is None:  # after that, the pid may be another process's
            os.kill(self._pid, number)

    def _await_stack(self) -> None:
        self._signal(linux.SIGSTACK)
        until, size = time.monotonic() + _STACK_WAIT, -1
        while time.monotonic() < until and (size <= 0 or size != self._notes.size()):
            size = self._notes.size()
            time.sleep(0.01)
