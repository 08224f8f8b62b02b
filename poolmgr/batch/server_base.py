"""What the agent, runner, distributor and daemon servers share."""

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


def runner_service(agent: str) -> str:
    """Return the name of the service that an agent's runners offer."""
    return f"RUN_{agent}"


def log_mistake(file: str, mistake: Error) -> None:
    """Log that the batch file has a mistake, and that its last good version is in use."""
    from poolmgr.runtime.events import get_logger  # slow to load, and a runner seldom needs it

    message = last_good.notice(file, mistake).removeprefix("warning: ")
    get_logger().warning("batch_file_invalid", message=message)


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
            last_good.mark_in_use(self._definitions.storage, os.path.dirname(address.removeprefix("ipc://")))

    @property
    def definitions(self) -> "Definitions":
        """As of the start or the last reload, with the later edits that need no reload."""
        with self._lock:
            if self._detector.changed():
                try:
                    self._definitions = self._definitions.following(self._read(self._definitions.storage))
                except Error as mistake:
                    log_mistake(self._file, mistake)
            return self._definitions

    def reload(self) -> None:
        with self._lock, as_startup_error():
            self._definitions = self._read(self._definitions.storage)

    def _read_at_start(self) -> "Definitions":
        try:
            return self._read(None)
        except Error as mistake:
            kept = last_good.read_copy(self._file)
            if kept is None or (kept.agents and self.name not in kept.agents):
                raise
            log_mistake(self._file, mistake)
            return kept

    def _read(self, storage: StorageConfig | None) -> "Definitions":
        def check(definitions: "Definitions") -> None:
            definitions.agent(self.name)
            if storage:
                last_good.check_same_storage(storage, definitions.storage)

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
