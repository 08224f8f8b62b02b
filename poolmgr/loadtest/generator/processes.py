"""The generator's processes. They are forked before any ZeroMQ context exists, and end with their parent."""

import contextlib
import mmap
import signal
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe, wait
from multiprocessing.context import ForkProcess
from typing import Any

from poolmgr.errors import Error
from poolmgr.loadtest.generator.sender import COUNTERS, GeneratorResult, Sender

SenderFactory = Callable[[int, memoryview], Sender]  # It is given the process's number and its counters.

_COUNTER_BYTES = 8


class GeneratorProcesses:
    def __init__(self, size: int, make_sender: SenderFactory) -> None:
        """Fork the processes, and return once each has connected to the domain."""
        self._counters = memoryview(mmap.mmap(-1, size * len(COUNTERS) * _COUNTER_BYTES)).cast("q")
        self._pipes: list[Connection] = []
        self._processes = []
        self._results: dict[Connection, GeneratorResult] = {}
        try:
            for part in range(size):
                ours, theirs = Pipe()
                self._pipes.append(ours)
                process = ForkProcess(target=self._run_child, args=(make_sender, part, theirs))
                process.start()
                self._processes.append(process)
                theirs.close()
            for pipe in self._pipes:
                _receive(pipe)
        except BaseException:
            self.close()
            raise

    @property
    def results(self) -> list[GeneratorResult] | None:
        """The result of each process, or None until all have finished."""
        return list(self._results.values()) if len(self._results) == len(self._pipes) else None

    def count(self, counter: int) -> int:
        return sum(self._counters[counter :: len(COUNTERS)])

    def start(self, origin: float) -> None:
        """Tell every process to start at this time on the monotonic clock."""
        self._broadcast(origin)

    def stop(self) -> None:
        self._broadcast(None)

    def _broadcast(self, message: float | None) -> None:
        for pipe in self._pipes:
            with contextlib.suppress(OSError):
                pipe.send(message)

    def wait(self, seconds: float) -> None:
        for pipe in wait([pipe for pipe in self._pipes if pipe not in self._results], max(0.0, seconds)):
            assert isinstance(pipe, Connection)
            self._results[pipe] = _receive(pipe)

    def close(self) -> None:
        for process in self._processes:
            process.kill()
            process.join()
        for pipe in self._pipes:
            pipe.close()

    def _run_child(self, make_sender: SenderFactory, part: int, parent: Connection) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):  # The parent gets these too, and collects the results.
            signal.signal(number, signal.SIG_IGN)
        for pipe in self._pipes:
            pipe.close()
        with contextlib.suppress(EOFError, ConnectionError):
            try:
                sender = make_sender(part, self._counters[part * len(COUNTERS) :])
                parent.send(None)
                parent.send(sender.run(parent.recv(), parent.fileno()))
            except Error as error:
                parent.send(Error(str(error)))


def _receive(pipe: Connection) -> Any:
    try:
        message = pipe.recv()
    except (EOFError, ConnectionError):
        raise Error("a process of the load generator died") from None
    if isinstance(message, Error):
        raise message
    return message
