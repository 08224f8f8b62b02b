"""What the agent, runner, distributor and daemon servers share."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import TYPE_CHECKING, Protocol, TypeVar

import poolmgr
from poolmgr.batch.definitions.loading import arguments, last_good
from poolmgr.batch.definitions.model.storage import StorageConfig
from poolmgr.config.files import ChangeDetector
from poolmgr.errors import Error
from poolmgr.server.loader import StartupError

if TYPE_CHECKING:
    from poolmgr.batch.definitions.model.definitions import Definitions

T = TypeVar("T")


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
    """Turn a mistake in the configuration into a failed start, with its message and no traceback."""
    try:
        yield
    except Error as error:
        raise StartupError(str(error)) from None


class ServerConfig:
    """The agent's name and the definitions that a batch server uses. Threads may share it."""

    def __init__(self, args: list[str]) -> None:
        self._lock = threading.Lock()
        with as_startup_error():
            self._file, self.name = arguments.parse(args, os.getcwd())
            self._detector = ChangeDetector(self._file)
            self._detector.changed()  # the first call records the file's current version
            self._definitions = self._read_at_start()
        if address := os.environ.get("POOLMGR_ADDRESS"):
            last_good.mark_in_use(self._definitions.storage, os.path.dirname(address.removeprefix("ipc://")))

    @property
    def definitions(self) -> "Definitions":
        """The definitions from the start or the last reload, with later edits that need no reload."""
        with self._lock:
            if self._detector.changed():
                try:
                    edited = self._read(self._definitions.storage)
                    self._definitions = self._definitions.with_live_edits(edited)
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
            copy = last_good.read_copy(self._file)
            if copy is None or (copy.agents and self.name not in copy.agents):
                raise
            log_mistake(self._file, mistake)
            return copy

    def _read(self, storage: StorageConfig | None) -> "Definitions":
        def check(definitions: "Definitions") -> None:
            definitions.agent(self.name)
            if storage:
                last_good.check_same_storage(storage, definitions.storage)

        return last_good.read(self._file, check)


class ServerLoop(Protocol):
    """The work of the agent or the distributor. Other threads call all its methods but `run`."""

    def run(self) -> None: ...

    def stop(self) -> None: ...

    def wake(self) -> None:
        """React to a reload. A loop that polls need not."""
        return

    def close(self) -> None:
        """React to the start of a shutdown."""
        return


class LoopServer:
    """Serves a loop in its own thread. Unlike a `background` function, it goes on while a shutdown drains."""

    def __init__(self, make_loop: Callable[[ServerConfig], ServerLoop]) -> None:
        self._make_loop = make_loop
        poolmgr.on_start(self.start)
        poolmgr.background(self.watch)
        poolmgr.on_reload(self.reload)
        poolmgr.on_stop(self.stop)

    def start(self, args: list[str]) -> None:
        self._config = ServerConfig(args)
        with as_startup_error():
            self._loop = self._make_loop(self._config)
        self._outcome = in_thread(self._loop.run, "poolmgr-batch")

    def watch(self, stopping: threading.Event) -> None:
        """Wait until the server stops or the loop ends. Raise the loop's exception, to fail the server."""
        self._outcome.add_done_callback(lambda _: stopping.set())
        stopping.wait()
        if self._outcome.done():
            self._outcome.result()
        self._loop.close()

    def reload(self) -> None:
        self._config.reload()
        self._loop.wake()

    def stop(self) -> None:
        self._loop.stop()
        self._outcome.result()


def in_thread(work: Callable[[], T], name: str) -> Future[T]:
    """Start work in a daemon thread. An executor's thread would keep the process from exiting."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name=name, daemon=True).start()
    return outcome
