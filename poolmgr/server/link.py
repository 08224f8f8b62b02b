"""A server's link to the supervisor, made safe for threads. Any thread may send; the main thread receives."""

import os
import signal
import threading
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from poolmgr.runtime import linux
from poolmgr.runtime.spawn_request import SpawnRequest
from poolmgr.server.kept_answers import KeptAnswers
from poolmgr.server.replies import EXITS
from poolmgr.wire.codec import NIL, Header, Payload
from poolmgr.wire.headers import Unanswered
from poolmgr.wire.native.framing import find_native_path
from poolmgr.wire.native.link import NativeServerLink
from poolmgr.wire.transport import Message, ServerLink
from poolmgr.wire.zeromq.link import ZmqServerLink

if TYPE_CHECKING:
    from poolmgr.server.invocation import Invocation

_MAX_BURST = 64  # messages received in a row, after which the event loop gets a turn


class SharedLink:
    def __init__(self, spawn: SpawnRequest) -> None:
        path = find_native_path(spawn.address)
        # The main thread may use the transport directly while no other thread has anything to send.
        self.transport: ServerLink = (
            NativeServerLink(path, spawn.identity) if path else ZmqServerLink(spawn.address, spawn.identity)
        )
        self.running: dict[int, Invocation] = {}  # by the attempts that have not been answered
        self.kept = KeptAnswers()
        self.stopping = False  # the server exits once nothing is running
        self.postponed: list[Header] = []  # the commands that wait until nothing is running
        self._lock = threading.RLock()
        self._main_thread = threading.get_ident()
        self._wakeup_fd = linux.eventfd()
        self._woken = self._waiting = False
        self._burst = 0
        self._crash: BaseException | None = None

    def send(self, header: Header, payload: Payload = NIL) -> None:
        with self._lock:
            try:  # noqa: SIM105  (contextlib.suppress would cost every reply three calls)
                self.transport.send(header, payload)
            except ConnectionError:
                pass
            if self._waiting and not self._woken and self.transport.readable():
                self.wake()  # a send can clear ZeroMQ's signal that a message has come

    def answer(self, replies: Iterable[Message]) -> None:
        with self._lock:
            for header, payload in replies:
                attempt = header["attempt"]
                if (invocation := self.running.pop(attempt, None)) and EXITS in invocation.calls[attempt]:
                    self.stopping = True
                self.kept.add(attempt, (header, payload))
                self.send(header, payload)
            if not self.running and (self.stopping or self.postponed):
                self.wake()

    def confirm(self, attempts: list[int]) -> None:
        with self._lock:
            self.kept.drop(attempts)

    def repeat_answers(self) -> None:
        """Send the kept answers again, for a new supervisor."""
        with self._lock:
            for header, payload in self.kept.by_attempt.values():
                self.send(header, payload)

    def send_ready(self, make_ready: Callable[[list[Unanswered]], Header]) -> None:
        """Send a `ready` that lists the unanswered calls. None can be answered before it has gone."""
        with self._lock:
            unanswered = [
                Unanswered(attempt, invocation.calls[attempt]["service"], invocation.limit(attempt))
                for attempt, invocation in self.running.copy().items()
            ]
            self.send(make_ready(unanswered))

    def has_message(self) -> bool:
        with self._lock:
            return self.transport.readable()

    def receive(self, wait: Callable[[int, int], object]) -> Message | None:
        """Return a message that has come. If none has, wait for one or for a `wake`, and return None.

        `wait` returns when either of two descriptors is readable.
        """
        with self._lock:
            self._waiting = True
            if self.transport.readable():
                if self._burst < _MAX_BURST:
                    self._burst += 1
                    self._waiting = False
                    return self.transport.receive()
                self.wake()
        wait(self.transport.fd, self._wakeup_fd)
        with self._lock:
            if self._woken:
                os.read(self._wakeup_fd, 8)
            self._burst = 0
            self._woken = self._waiting = False
        if self._crash is not None:
            raise self._crash
        return None

    def wake(self) -> None:
        """Make the main thread look again at what it is waiting for."""
        with self._lock:
            if not self._woken and (self._waiting or threading.get_ident() != self._main_thread):
                self._woken = True
                os.write(self._wakeup_fd, linux.EVENT)

    def crash(self, error: BaseException) -> None:
        """Have the main thread raise an exception that has ended a thread or a task, such as SystemExit."""
        self._crash = self._crash or error
        self.wake()

    def start_thread(self, name: str, function: Callable[[], object]) -> threading.Thread:
        """Start one of the server's own threads. An exception in it ends the server."""

        def run() -> None:
            # The signal must reach the main thread, to interrupt its wait.
            signal.pthread_sigmask(signal.SIG_BLOCK, [linux.SIGCLOSING])
            try:
                function()
            except BaseException as error:
                self.crash(error)

        thread = threading.Thread(target=run, name=name, daemon=True)
        thread.start()
        return thread

    def close(self) -> None:
        with self._lock:
            self.transport.close()
