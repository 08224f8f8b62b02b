"""What the scheduler's servers share."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import TYPE_CHECKING

from poolmgr.batch.definitions.loading import arguments, last_good
from poolmgr.batch.definitions.model.storage import StorageConfig
from poolmgr.config.files import ChangeDetector
from poolmgr.errors import Error
from poolmgr.server.loader import StartupError

if TYPE_CHECKING:
    from poolmgr.batch.definitions.model.definitions import Definitions


def service_of(agent: str) -> str:
    """What its runners offer."""
    return f"RUN_{agent}"


@contextlib.contextmanager
def as_startup_error() -> Iterator[None]:
    """A mistake in the configuration fails the start with its message, and no traceback."""
    try:
        yield
    except Error as error:
        raise StartupError(str(error)) from None


class ServerConfig:
    """A server's agent, and its definitions. Threads may share it."""

    def __init__(self, args: list[str]) -> None:
        self._lock = threading.Lock()
        with as_startup_error():
            self._file, self.name = arguments.parse(args, os.getcwd())
            self._detector = ChangeDetector(self._file)
            self._detector.changed()
            self._definitions = self._read_at_start()
        if address := os.environ.get("POOLMGR_ADDRESS"):
            last_good.mark_in_use(self._definitions.places, os.path.dirname(address.removeprefix("ipc://")))

    @property
    def definitions(self) -> "Definitions":
        """As of the start or the last reload, with the later edits that need no reload."""
        with self._lock:
            if self._detector.changed():
                try:
                    self._definitions = self._definitions.following(self._read(self._definitions.places))
                except Error as mistake:
                    print(last_good.notice(self._file, mistake), flush=True)
            return self._definitions

    def reload(self) -> None:
        with self._lock, as_startup_error():
            self._definitions = self._read(self._definitions.places)

    def _read_at_start(self) -> "Definitions":
        try:
            return self._read(None)
        except Error as mistake:
            kept = last_good.kept(self._file)
            if kept is None or (kept.agents and self.name not in kept.agents):
                raise
            print(last_good.notice(self._file, mistake), flush=True)
            return kept

    def _read(self, places: StorageConfig | None) -> "Definitions":
        def check(definitions: "Definitions") -> None:
            definitions.agent(self.name)
            if places:
                last_good.check_same_storage(places, definitions.places)

        return last_good.read(self._file, check)


class ServiceThread:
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
