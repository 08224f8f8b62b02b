"""One process's connection to a domain, shared by its threads.

There is no reader thread, whose hand-over would slow every call. One of the waiting threads polls the
socket, with the lock released, and wakes the others as their replies come. When its own reply has come,
another takes over.
"""

import contextlib
import math
import os
import select
import sys
import threading
import weakref
from time import monotonic, sleep
from typing import Any

from poolmgr.client import exiting
from poolmgr.client.call import Call, Uncollected
from poolmgr.client.connection import CLOSE_LIMIT, Connection
from poolmgr.client.connector import CONNECT_LIMIT, Connector, local_failures
from poolmgr.errors import CallError, Code, Outcome
from poolmgr.runtime import linux
from poolmgr.wire.transport import Waiter

_NEGLECT = 0.1  # seconds that replies may lie unread
_RING = (1).to_bytes(8, sys.byteorder)


class Session:
    def __init__(self, target: Connector) -> None:
        self.pid = os.getpid()
        self._target = target
        self._lock = threading.Lock()
        self._line: Connection | None = None
        self._bell = -1  # made with the first connection
        self._rung = False
        self._waiter = Waiter()
        self._reading: Call | None = None  # what the polling thread is waiting for
        self._followers: dict[threading.Condition, Call] = {}
        self._minder: threading.Thread | None = None
        self._visits = 0  # by threads that came for a reply
        self.uncollected = Uncollected()

    def exchange(self, call: Call) -> Any:
        """Send a call, and wait for its result."""
        began = monotonic()
        try:
            with self._lock:
                self._send(call, True, began)
                self._wait(call, math.inf)
        except BaseException:  # Ctrl-C, or a gevent timeout: nobody is left to hear the reply
            self.send_control("cancel", call)
            raise
        return call.result()

    def submit(self, call: Call) -> Call:
        """Send a call whose result may never be asked for."""
        call.submitted(self.uncollected)
        self.start(call)
        return call

    def start(self, call: Call) -> None:
        """Send a call, or else fail it."""
        began = monotonic()
        with self._lock:
            self._send(call, False, began)
            if self._minder is None:
                self._start_minder()
            if call.reply is None and exiting.may_end_abruptly():
                self._send(ping := Call.ping(CLOSE_LIMIT), False, began)
                self._wait(ping, math.inf)

    def start_checked(self, call: Call) -> None:
        """As `start`, but if the domain refuses it, it has ended on return."""
        self.start(call)
        if call.reply is None:
            self.exchange(Call.ping())  # replies that need no server come in order

    def send_control(self, op: str, call: Call) -> None:
        with self._lock:
            if self._line is not None:
                self._line.send_control(op, call)
                self._stand_in()

    def abandon(self, calls: list[Call]) -> None:
        """Cancel without waiting. The garbage collector may ask, in a thread that already has the lock."""

        def cancel() -> None:
            for call in calls:
                call.collect()
                self.send_control("cancel", call)

        if self._lock.locked():
            threading.Thread(target=cancel, daemon=True).start()
        else:
            cancel()

    def mark_cancelled(self, call: Call) -> bool:
        with self._lock:
            if self._line is not None:
                self._line.forget(call)
            unstarted = call.mark_cancelled()
            self._stand_in()
            return unstarted

    def wait(self, call: Call, until: float = math.inf) -> bool:
        """True once the call has ended; False if `until` comes first."""
        with self._lock:
            self._visits += 1
            self._wait(call, until)
            return call.reply is not None

    def poll(self, call: Call) -> bool:
        """Whether the call has ended, without waiting."""
        with self._lock:
            self._stand_in()
            self._wait(call, 0.0)
            return call.reply is not None

    def close(self) -> None:
        with self._lock:
            if self._line is not None:
                try:
                    self._line.close_when_received()
                finally:
                    self._stand_in()
        self.uncollected.warn()

    def _send(self, call: Call, blocking: bool, began: float) -> None:
        if call.reply is None and (self._line is None or not self._line.send(call, blocking)):
            self._redial(call, min(began + CONNECT_LIMIT, call.give_up), blocking)
        if self._reading is not None:
            self._stand_in()
        if (line := self._line) is not None and line.link.unwritten and line.open:
            self._write(line, call.give_up)

    def _write(self, line: Connection, until: float) -> None:
        """Wait for room in the socket, with the lock released. What is left by then is written later."""
        if self._minder is None:
            self._start_minder()
        while line.unwritten and (left := until - monotonic()) > 0:
            waiter = Waiter(line.link.fds[0], events=select.POLLOUT)
            self._lock.release()
            try:
                waiter.wait(left)
            finally:
                self._lock.acquire()
            line.write()
        if not line.open:
            self._stand_in()

    def _redial(self, call: Call, until: float, blocking: bool) -> None:
        try:
            if self._bell < 0:
                with local_failures():
                    self._bell = linux.doorbell()
                weakref.finalize(self, os.close, self._bell).atexit = False
                exiting.close_at_exit(self)
            line = self._line = Connection(self._target.connect(until))
        except CallError as error:
            call.fail(error.code, error.outcome, error.message)
            return
        self._waiter = Waiter(*line.link.fds, self._bell)
        if not line.send(call, blocking):
            call.fail(Code.TPESYSTEM, Outcome.NOT_RUN, "the domain closed the connection")

    def _wait(self, call: Call, until: float) -> None:
        try:
            while call.reply is None:
                line = self._line
                assert line is not None
                left = (until if until < call.give_up else call.give_up) - monotonic()
                if self._reading is None and not line.armed:
                    line.pump(call)
                elif left <= 0:
                    if monotonic() < call.give_up:
                        return
                    line.give_up(call)
                    self._stand_in()
                elif self._reading is None:
                    self._reading, waiter = call, self._waiter
                    self._lock.release()
                    try:
                        readable = waiter.wait(left)
                    finally:
                        self._lock.acquire()
                        self._reading = None
                        line.armed = False
                        if self._rung:
                            self._rung = readable = False
                            os.read(self._bell, 8)
                    line.pump(call, readable)
                else:
                    self._follow(call, left)
        finally:
            if self._followers and self._reading is None:
                self._hand_over()

    def _start_minder(self) -> None:
        minder = threading.Thread(target=self._mind, name="poolmgr-replies", daemon=True)
        with contextlib.suppress(RuntimeError):  # the process is exiting, or may have no more threads
            minder.start()
            self._minder = minder

    def _mind(self) -> None:
        """Read and write while nobody else does, or the supervisor would take this client for a stuck one.

        The thread also keeps the connection open while requests are out, even if the client is discarded.
        """
        while True:
            visits = self._visits
            sleep(_NEGLECT)
            with self._lock:
                while (line := self._line) and line.unwritten:
                    self._write(line, math.inf)
                while (call := self._line and self._line.oldest()) and self._visits == visits:
                    self._wait(call, monotonic() + _NEGLECT)
                    if self._line and self._line.unwritten:
                        break
                if call is None:
                    self._minder = None
                    return

    def _stand_in(self) -> None:
        """Using the socket may have used up the signal that the polling thread waits for."""
        if self._line is not None:
            self._line.pump()
        if self._reading is not None and self._reading.reply is not None and not self._rung:
            self._rung = True
            os.write(self._bell, _RING)

    def _follow(self, call: Call, seconds: float) -> None:
        turn = threading.Condition(self._lock)
        self._followers[turn] = call
        try:
            with call.on_done(turn.notify):
                turn.wait(min(seconds, threading.TIMEOUT_MAX))
        finally:
            del self._followers[turn]

    def _hand_over(self) -> None:
        with contextlib.suppress(StopIteration):
            next(turn for turn, call in self._followers.items() if call.reply is None).notify()


class Sessions(dict[int, Session]):
    """A client's session in each process, by pid. A forked child must not use its parent's connection."""

    def __init__(self, connector: Connector) -> None:
        self._connector = connector

    def __missing__(self, pid: int) -> Session:
        return self.setdefault(pid, Session(self._connector))
