"""What the scheduler's servers share."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import TYPE_CHECKING

from poolmgr.batch.definitions import arguments
from poolmgr.errors import Error
from poolmgr.server.program import Unservable

if TYPE_CHECKING:
    from poolmgr.batch.definitions.model import Definitions


def service_of(agent: str) -> str:
    """What its runners offer."""
    return f"RUN_{agent}"


@contextlib.contextmanager
def plainly() -> Iterator[None]:
    """A mistake in the configuration fails the start with its message, and no traceback."""
    try:
        yield
    except Error as error:
        raise Unservable(str(error)) from None


class Briefing:
    """A server's agent, and the definitions as of its start or the last reload."""

    def __init__(self, args: list[str]) -> None:
        with plainly():
            self._file, self.name = arguments.parse(args, os.getcwd())
            self.definitions = self._read()

    def reload(self) -> None:
        with plainly():
            definitions = self._read()
            if definitions.places != self.definitions.places:
                raise Error("the databases and `output` change only at a shutdown; nothing was applied")
        self.definitions = definitions

    def _read(self) -> "Definitions":
        from poolmgr.batch.definitions import file  # which a runner has no need of

        definitions = file.read(self._file)
        definitions.agent(self.name)
        return definitions


class Lasting:
    """Work in a thread of its own. Unlike a `background` function, it goes on while a shutdown drains."""

    def __init__(self, work: Callable[[], None]) -> None:
        self._ending: Future[None] = Future()
        threading.Thread(target=self._run, args=[work], name="poolmgr-batch", daemon=True).start()

    def watch(self, stopping: threading.Event) -> None:
        """For a `background` function, so that its failure is the server's."""
        self._ending.add_done_callback(lambda _: stopping.set())
        stopping.wait()
        if self._ending.done():
            self.join()

    def join(self) -> None:
        self._ending.result()

    def _run(self, work: Callable[[], None]) -> None:
        try:
            work()
        except BaseException as error:
            self._ending.set_exception(error)
        else:
            self._ending.set_result(None)
