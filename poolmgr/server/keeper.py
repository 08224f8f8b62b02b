"""The parent of one server.

The supervisor cannot be, since servers outlive it. The keeper logs the server's output, passes signals
on, ends its descendants, and leaves an account of its end on the board. It takes three signals: SIGTERM
(ask the server to stop), SIGQUIT (get its stack, then kill it) and SIGCLOSING (passed on).
"""

import os
import select
import signal
import time
import traceback
from dataclasses import astuple

from poolmgr import linux
from poolmgr.config.settings import Kind
from poolmgr.descendants import end_descendants
from poolmgr.server.board import Board
from poolmgr.server.notes import Notes
from poolmgr.server.order import Order, Ties
from poolmgr.server.output import Output
from poolmgr.signals import describe, signal_pipe
from poolmgr.title import set_title
from poolmgr.wire.channel import line

_STACK_WAIT = 0.2
_ORPHAN_WAIT = 3.0  # seconds that a server gets to stop once its domain has vanished


def fork_server(order: Order, ties: Ties) -> Notes:
    """Become a keeper. Returns only in the server."""
    os.setsid()
    linux.adopt_orphans()
    notes = Notes()
    output, server_output = os.pipe()
    pid = os.fork()
    if pid == 0:
        os.dup2(server_output, 1)
        os.dup2(server_output, 2)
        for fd in (output, server_output, *astuple(ties)):
            os.close(fd)
        return notes
    try:
        os.close(server_output)
        Keeper(order, ties, notes, pid, output).run()
    except BaseException:
        traceback.print_exc()
    os._exit(0)


class Keeper:
    def __init__(self, order: Order, ties: Ties, notes: Notes, pid: int, pipe: int) -> None:
        self._order = order
        self._ties = ties
        self._notes = notes
        self._pid = pid
        self._pipe = pipe
        self._seat = Board(ties.board).seat(order.seat)
        self._output = Output(order, pid)
        self._python = order.launch.kind not in (Kind.EXECUTABLE, Kind.COMMAND)
        self._stop_signal = order.launch.stop_signal if order.launch.kind is Kind.COMMAND else signal.SIGTERM
        self._asked = False

    def run(self) -> None:
        signals = signal_pipe(signal.SIGCHLD, signal.SIGTERM, signal.SIGQUIT, linux.SIGCLOSING)
        os.set_blocking(self._pipe, False)
        self._report()
        set_title(f"keeper of {self._order.name} {self._order.group}/{self._order.srvid}")
        status = self._watch(signals)
        end_descendants()
        for _ in range(
            32
        ):  # more than a pipe holds: a descendant that could not be killed may write for ever
            if not self._copy_output():
                break
        self._output.close()
        clean = status == 0 or (self._asked and status == -self._stop_signal)
        tail = "" if clean else self._output.tail.decode(errors="replace")
        self._seat.ending.write(
            {
                "cause": "was aborted" if status == -linux.SIGABORTED else describe(status),
                "detail": self._notes.text() or tail,
                "last_attempt": self._notes.attempt[0] if self._python else None,
                "clean": clean,
                "aborted": status == -linux.SIGABORTED,
            }
        )

    def _report(self) -> None:
        self._seat.processes.write(
            [linux.Process.of(os.getpid()), self._pid, self._notes.fd if self._python else 0]
        )
        try:
            os.write(self._ties.channel, line({"seat": self._order.seat}))
        except OSError:  # the next supervisor may already have looked at the board
            os.kill(self._pid, signal.SIGKILL)
        os.close(self._ties.channel)

    def _watch(self, signals: int) -> int:
        poller = select.poll()
        for fd in (signals, self._pipe, self._ties.lifeline):
            poller.register(fd, select.POLLIN)
        kill_at = None
        while (status := self._reap()) is None:
            if kill_at is not None and time.monotonic() >= kill_at:
                os.kill(self._pid, signal.SIGKILL)
            for fd, _ in poller.poll(None if kill_at is None else 100):
                if fd == signals:
                    for number in os.read(signals, 64):
                        self._obey(number)
                elif fd == self._ties.lifeline:
                    poller.unregister(fd)
                    self._obey(signal.SIGTERM)
                    kill_at = time.monotonic() + _ORPHAN_WAIT
                elif not self._copy_output():
                    poller.unregister(fd)
        return status

    def _reap(self) -> int | None:
        while True:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if pid in (0, self._pid):
                return os.waitstatus_to_exitcode(status) if pid else None

    def _copy_output(self) -> bool:
        try:
            data = os.read(self._pipe, 2**16)
        except BlockingIOError:
            return False
        self._output.add(data)
        return bool(data)

    def _obey(self, number: int) -> None:
        if number == signal.SIGTERM:
            self._asked = True
            os.kill(self._pid, self._stop_signal)
        elif number == signal.SIGQUIT:
            if self._python:
                self._await_stack()
            os.kill(self._pid, signal.SIGKILL)
        elif number == linux.SIGCLOSING and self._python:
            os.kill(self._pid, number)

    def _await_stack(self) -> None:
        os.kill(self._pid, linux.SIGSTACK)
        until, size = time.monotonic() + _STACK_WAIT, -1
        while time.monotonic() < until and (size <= 0 or size != self._notes.size()):
            size = self._notes.size()
            time.sleep(0.01)
