"""One process's connection to a domain, shared by its threads.

A reader thread would slow every call, so there is none. Instead one of the waiting threads polls the socket,
with the lock released, and wakes the others (its followers) as their replies come. When its own reply has
come, a follower takes over.
"""

import math
import os
import select
import threading
import weakref
from collections.abc import Callable
from time import monotonic, sleep
from typing import Any

from poolmgr.client import exiting
from poolmgr.client.call import Call, Uncollected
from poolmgr.client.connection import CLOSE_LIMIT, Connection, OnLinkChange
from poolmgr.client.connector import CONNECT_LIMIT, Connector, local_failures
from poolmgr.client.stream_call import StreamCall
from poolmgr.errors import CallError, Code, Outcome
from poolmgr.runtime import linux
from poolmgr.wire.transport import ClientLink, Waiter

_DRAIN_INTERVAL = 0.1  # seconds for which replies may stay unread
_FLUSH_INTERVAL = 0.005  # seconds for which a submitted request may wait to leave with others
_FLUSHER_ROUNDS = 20  # intervals without such requests, after which the thread that sends them ends


class ClientSession:
    def __init__(self, connector: Connector) -> None:
        self.pid = os.getpid()
        self._connector = connector
        self._lock = threading.Lock()
        self._connection: Connection | None = None
        self._wakeup_fd = -1  # wakes the polling thread; it is opened with the first connection
        self._wakeup_sent = False
        self._waiter = Waiter()
        self._reading: Call | None = None  # the call that the polling thread is waiting for
        self._followers: dict[threading.Condition, Call] = {}
        self._drainer: threading.Thread | None = None
        self._flusher: threading.Thread | None = None
        self._wait_count = 0  # counts calls of `wait`, to show whether other threads are reading
        self.uncollected = Uncollected()

    def exchange(self, call: Call) -> Any:
        """Send a call, and wait for its result."""
        began = monotonic()
        try:
            with self._lock:
                self._send(call, True, began)
                self._wait(call, math.inf)
        except BaseException:  # Ctrl-C, or a gevent timeout: nobody is left to take the reply
            self.send_control("cancel", call)
            raise
        return call.result()

    def submit(self, call: Call) -> Call:
        """Send a call whose result may never be asked for."""
        call.submitted(self.uncollected)
        self.start(call)
        return call

    def start(self, call: Call) -> None:
        """Send a call without waiting for its reply. If it cannot be sent, it ends with the error."""
        began = monotonic()
        with self._lock:
            connection = self._connection
            may_hold = connection and connection.may_hold and call.reply is None
            if not (connection and may_hold and self._hold(connection, call, began)):
                self._send(call, False, began)
            if self._drainer is None:
                self._start_drainer()
            if call.reply is None and exiting.may_end_abruptly():
                self._send(ping := Call.ping(CLOSE_LIMIT), False, began)
                self._wait(ping, math.inf)

    def start_checked(self, call: Call) -> None:
        """Send a call, and wait just long enough to learn whether the domain refused it."""
        self.start(call)
        if call.reply is None:
            self.exchange(Call.ping())  # replies that need no server come in order

    def send_control(self, op: str, call: Call) -> None:
        with self._lock:
            if self._connection is not None:
                self._connection.send_control(op, call)
                self._read_and_wake()

    def send_more(self, call: StreamCall, count: int) -> None:
        with self._lock:
            if self._connection is not None:
                self._connection.send_more(call, count)
                self._read_and_wake()

    def abandon(self, calls: list[Call]) -> None:
        """Cancel calls without waiting. The garbage collector may call this while its thread has the lock."""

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
            if self._connection is not None:
                self._connection.forget(call)
            never_started = call.mark_cancelled()
            self._read_and_wake()
            return never_started

    def wait(self, call: Call, until: float = math.inf) -> bool:
        """Wait for a call to end. Return False if `until` comes first."""
        with self._lock:
            self._wait_count += 1
            self._wait(call, until)
            return call.reply is not None

    def poll(self, call: Call) -> bool:
        """Return whether the call has ended, without waiting."""
        with self._lock:
            self._read_and_wake()
            self._wait(call, 0.0)
            return call.reply is not None

    def close(self) -> None:
        with self._lock:
            if self._connection is not None:
                try:
                    self._connection.close_when_received()
                finally:
                    self._read_and_wake()
        self.uncollected.warn()

    def _send(self, call: Call, blocking: bool, began: float) -> None:
        if call.reply is None and (self._connection is None or not self._connection.send(call, blocking)):
            self._reconnect(call, min(began + CONNECT_LIMIT, call.give_up), blocking)
        self._after_send(call.give_up)

    def _after_send(self, until: float) -> None:
        if self._reading is not None:
            self._read_and_wake()
        if (connection := self._connection) is not None and connection.link.unwritten and connection.open:
            self._write(connection, until)

    def _hold(self, connection: Connection, call: Call, now: float) -> bool:
        """Let a submitted call wait for the next few. A wait for a reply sends it, or else a thread does."""
        self._flusher = self._flusher or _start_thread(self._flush_in_background, "poolmgr-requests")
        if self._flusher is None or not connection.hold(call, False, now):
            return False
        if not connection.held:
            self._after_send(call.give_up)
        return True

    def _flush_in_background(self) -> None:
        idle_rounds = 0
        while True:
            sleep(_FLUSH_INTERVAL)
            with self._lock:
                connection = self._connection
                assert connection is not None
                idle_rounds = 0 if connection.may_hold or connection.held else idle_rounds + 1
                if idle_rounds == _FLUSHER_ROUNDS:
                    self._flusher, connection.may_hold = None, 0
                    return
                connection.may_hold = 0
                if connection.held:
                    connection.flush()
                    self._after_send(0.0)

    def _write(self, connection: Connection, until: float) -> None:
        """Write the waiting data, releasing the lock while the socket is full. Stop at `until`."""
        self._start_drainer()
        while connection.unwritten and (remaining := until - monotonic()) > 0:
            waiter = Waiter(connection.link.fds[0], events=select.POLLOUT)
            self._lock.release()
            try:
                waiter.wait(remaining)
            finally:
                self._lock.acquire()
            connection.write()
        if not connection.open:
            self._read_and_wake()

    def _reconnect(self, call: Call, until: float, blocking: bool) -> None:
        try:
            if self._wakeup_fd < 0:
                with local_failures():
                    self._wakeup_fd = linux.eventfd()
                weakref.finalize(self, os.close, self._wakeup_fd).atexit = False
                exiting.close_at_exit(self)
            joined = self._connector.connect(until)
            connection = self._connection = Connection(self._connector, joined, _weakly(self._on_link_change))
        except CallError as error:
            call.fail(error.code, error.outcome, error.message)
            return
        self._waiter = Waiter(*connection.link.fds, self._wakeup_fd)
        if not connection.send(call, blocking):
            call.fail(Code.TPESYSTEM, Outcome.NOT_RUN, "the domain closed the connection")

    def _on_link_change(self, _: ClientLink, link: ClientLink | None) -> None:
        if link is not None:
            self._waiter = Waiter(*link.fds, self._wakeup_fd)
            self._wake_reader()
            self._start_drainer()  # it writes what the new link has no room for

    def _wait(self, call: Call, until: float) -> None:
        try:
            while call.reply is None:
                connection = self._connection
                assert connection is not None
                if connection.held:
                    connection.flush()
                    self._after_send(0.0)
                    continue
                remaining = (until if until < call.give_up else call.give_up) - monotonic()
                if self._reading is None and not connection.wakeup_armed:
                    connection.read_replies(call)
                elif remaining <= 0:
                    if monotonic() < call.give_up:
                        return
                    connection.give_up(call)
                    self._read_and_wake()
                elif self._reading is None:
                    self._reading, waiter = call, self._waiter
                    self._lock.release()
                    try:
                        readable = waiter.wait(remaining)
                    finally:
                        self._lock.acquire()
                        self._reading = None
                        connection.wakeup_armed = False
                        if self._wakeup_sent:
                            self._wakeup_sent = readable = False
                            os.read(self._wakeup_fd, 8)
                    connection.read_replies(call, readable)
                else:
                    self._follow(call, remaining)
        finally:
            if self._followers and self._reading is None:
                self._hand_over()

    def _start_drainer(self) -> None:
        self._drainer = self._drainer or _start_thread(self._drain_in_background, "poolmgr-replies")

    def _drain_in_background(self) -> None:
        """Read and write while no other thread does, or the supervisor would take this client to be stuck.

        The thread also keeps the connection open while requests are out, even if the client is discarded.
        """
        while True:
            wait_count = self._wait_count
            sleep(_DRAIN_INTERVAL)
            with self._lock:
                while (connection := self._connection) and connection.unwritten:
                    self._write(connection, math.inf)
                while (
                    call := self._connection and self._connection.oldest()
                ) and self._wait_count == wait_count:
                    self._wait(call, monotonic() + _DRAIN_INTERVAL)
                    if self._connection and self._connection.unwritten:
                        break
                if call is None:
                    self._drainer = None
                    return

    def _read_and_wake(self) -> None:
        """Read replies for the polling thread, since using the socket may clear the signal it waits for."""
        if self._connection is not None:
            self._connection.read_replies()
        if self._reading is not None and self._reading.reply is not None:
            self._wake_reader()

    def _wake_reader(self) -> None:
        if self._reading is not None and not self._wakeup_sent:
            self._wakeup_sent = True
            os.write(self._wakeup_fd, linux.EVENT)

    def _follow(self, call: Call, seconds: float) -> None:
        """Sleep until the polling thread has read this call's reply, or hands the polling over."""
        condition = threading.Condition(self._lock)
        self._followers[condition] = call
        try:
            with call.on_done(condition.notify):
                condition.wait(min(seconds, threading.TIMEOUT_MAX))
        finally:
            del self._followers[condition]

    def _hand_over(self) -> None:
        for condition, call in self._followers.items():
            if call.reply is None:
                condition.notify()
                return


def _weakly(method: OnLinkChange) -> OnLinkChange:
    """Wrap a session's method, so that its connection does not keep a discarded client open."""
    reference = weakref.WeakMethod(method)

    def call(old: ClientLink, new: ClientLink | None) -> None:
        if bound := reference():
            bound(old, new)

    return call


def _start_thread(work: Callable[[], None], name: str) -> threading.Thread | None:
    thread = threading.Thread(target=work, name=name, daemon=True)
    try:
        thread.start()
    except RuntimeError:  # the process is exiting, or may have no more threads
        return None
    return thread


class SessionsByPid(dict[int, ClientSession]):
    """A client's session in each process, by pid. A forked child must not use its parent's connection."""

    def __init__(self, connector: Connector) -> None:
        self._connector = connector

    def __missing__(self, pid: int) -> ClientSession:
        return self.setdefault(pid, ClientSession(self._connector))
