"""The generator's processes. They are forked before any ZeroMQ context exists, and end with their parent."""

import contextlib
import mmap
import multiprocessing
import signal
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any

from poolmgr.errors import Error
from poolmgr.loadtest.generator.sender import COUNTERS, GeneratorResult, Sender

Hire = Callable[[int, memoryview], Sender]  # given its number and its counters

_WORD = 8


class GeneratorProcesses:
    def __init__(self, size: int, hire: Hire) -> None:
        """Returns once every process has connected."""
        self._counters = memoryview(mmap.mmap(-1, size * len(COUNTERS) * _WORD)).cast("q")
        self._pipes: list[Connection] = []
        self._processes = []
        self._shares: dict[Connection, GeneratorResult] = {}
        try:
            for part in range(size):
                ours, theirs = Pipe()
                self._pipes.append(ours)
                process = multiprocessing.get_context("fork").Process(
                    target=self._work, args=(hire, part, theirs)
                )
                process.start()
                self._processes.append(process)
                theirs.close()
            for pipe in self._pipes:
                _receive(pipe)
        except BaseException:
            self.close()
            raise

    @property
    def shares(self) -> list[GeneratorResult] | None:
        """None until all have finished."""
        return list(self._shares.values()) if len(self._shares) == len(self._pipes) else None

    def count(self, counter: int) -> int:
        return sum(self._counters[counter :: len(COUNTERS)])

    def tell(self, origin: float | None) -> None:
        """When to start; or None, to stop."""
        for pipe in self._pipes:
            with contextlib.suppress(OSError):
                pipe.send(origin)

    def wait(self, seconds: float) -> None:
        for pipe in wait([pipe for pipe in self._pipes if pipe not in self._shares], max(0.0, seconds)):
            assert isinstance(pipe, Connection)
            self._shares[pipe] = _receive(pipe)

    def close(self) -> None:
        for process in self._processes:
            process.kill()
            process.join()
        for pipe in self._pipes:
            pipe.close()

    def _work(self, hire: Hire, part: int, parent: Connection) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):  # the parent hears them too, and wants the figures
            signal.signal(number, signal.SIG_IGN)
        for pipe in self._pipes:
            pipe.close()
        with contextlib.suppress(EOFError, ConnectionError):
            try:
                sender = hire(part, self._counters[part * len(COUNTERS) :])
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
