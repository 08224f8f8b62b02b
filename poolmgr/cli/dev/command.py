"""`poolmgr dev` runs a domain in the foreground, and applies each save of its files."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import click

from poolmgr.batch.definitions.loading.from_ubb import AGENT, DISTRIBUTOR
from poolmgr.cli import options
from poolmgr.cli.config_file import load_or_fail, running_settings, template_inputs, template_options
from poolmgr.cli.dev.debugging import for_debugging, restoring_terminal
from poolmgr.cli.dev.file_watcher import FileWatcher
from poolmgr.cli.dev.sources import check_syntax, remove_bytecode, source_folders
from poolmgr.cli.domain.boot import report_status
from poolmgr.cli.domain.restart import reporting_waits
from poolmgr.cli.observe.log_reader import LogReader
from poolmgr.cli.output import echo, warn
from poolmgr.client import admin
from poolmgr.config.files import recording_reads
from poolmgr.config.settings import Inputs, Kind, Settings
from poolmgr.errors import Error
from poolmgr.runtime.directory import NotFound, RuntimeDir, find
from poolmgr.runtime.logs import timestamp
from poolmgr.supervisor.bootstrap import BootHandle
from poolmgr.supervisor.handles import AlreadyRunning

_LOG_INTERVAL = 0.1


@options.examples("poolmgr dev app.ubb", "poolmgr dev app.ubb --debug shop")
@click.command("dev")
@click.argument("file", type=options.path)
@click.option("--debug", metavar="NAME", help="Give one server of this entry the terminal, for breakpoint().")
@options.duration("-w", "--wait", default="1s", help="How long a request may hold up a save. Default: 1s.")
@template_options
def command(file: str, debug: str | None, wait: float, cfg: str | None, values: tuple[str, ...]) -> None:
    """Run a domain in the foreground, and apply each save.

    Saving a Python file restarts the servers. Saving FILE, an ENVFILE or a batch file reloads. If the new
    code cannot start, the error is printed and the old code serves on. Ctrl-C stops the domain.
    """
    if not os.path.isfile(file):
        raise Error(f"there is no file {file}; `poolmgr init` writes one")
    if debug is not None and not os.isatty(0):
        raise Error("--debug needs a terminal, but standard input is not one")
    with contextlib.suppress(NotFound):
        raise _already_running(find(file))
    loop = _EditLoop(file, template_inputs(file, cfg, values), debug, wait)
    with contextlib.nullcontext() if debug is None else restoring_terminal():
        loop.run()


class _EditLoop:
    def __init__(self, file: str, inputs: Inputs, debug: str | None, wait: float) -> None:
        self._file, self._inputs, self._debug, self._wait = file, inputs, debug, wait
        self._watcher = FileWatcher()
        self._logs = _LogPrinter()
        self._domain: BootHandle | None = None  # None until a boot is under way, and after a failed one
        self._settings: Settings | None = None  # the last that loaded
        self._config_files: set[str] = set()
        # These stay set after a failure, since the remedy may be in a file of the other kind.
        self._needs_reload = self._needs_restart = False
        self._stopping = False

    def run(self) -> None:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: self._stop())
        signal.pthread_sigmask(signal.SIG_SETMASK, [])  # The parent process may have blocked these signals.
        with self._logs.following(), contextlib.closing(self._watcher):
            try:
                self._boot()
                self._follow_saves()
            finally:
                if self._domain is not None and not self._domain.ended(0):
                    self._domain.stop(self._wait)
                    self._domain.ended(None)
        if failure := self._domain and self._domain.failure():
            raise failure

    def _follow_saves(self) -> None:
        saved = self._watcher.saved_during_restart()
        while not self._stopping and not (self._domain and self._domain.ended(0)):
            if saved := saved or self._watcher.poll():
                self._apply(saved)
                saved = self._watcher.saved_during_restart()

    def _stop(self) -> None:
        """Shut the domain down. A second Ctrl-C does not wait for running requests."""
        if self._domain is not None:
            self._domain.stop(0 if self._stopping else self._wait)
        self._stopping = True

    def _apply(self, saved: set[str]) -> None:
        names = sorted(map(os.path.relpath, saved))
        self._logs.say(f"changed: {', '.join(names[:5])}" + f" and {len(names) - 5} more" * (len(names) > 5))
        sources = saved - self._config_files
        remove_bytecode(sources)
        if self._domain is None:
            self._boot()
            return
        directory = self._domain.directory
        self._needs_reload |= bool(saved & self._config_files)
        self._needs_restart |= bool(sources)
        with reporting_waits(directory):
            if self._needs_reload:
                self._needs_reload = not self._attempt(lambda: self._reload(directory))
            if self._needs_restart:
                self._needs_restart = not self._attempt(lambda: self._restart(directory, sources))

    def _attempt(self, action: Callable[[], None]) -> bool:
        try:
            action()
        except Error as error:
            self._report(error)
            return False
        return True

    def _report(self, error: Error) -> None:
        if not self._stopping:
            self._logs.say_error(error)
            self._logs.say("waiting for the next save")

    def _load(self, consequence: str) -> Settings:
        """Load the file. Whether or not it has errors, watch it and all that it refers to."""
        try:
            with recording_reads() as read:
                self._settings = load_or_fail(self._file, consequence, self._inputs)
            self._config_files = set()
            return self._settings
        finally:
            self._config_files |= read
            roots = [os.path.dirname(os.path.abspath(self._file)), *source_folders(self._settings)]
            self._watcher.watch(roots, self._config_files, self._settings.state_dir if self._settings else "")

    def _with_debugging(self, settings: Settings) -> Settings:
        return settings if self._debug is None else for_debugging(settings, self._debug, os.ttyname(0))

    def _boot(self) -> None:
        try:
            settings = self._load("not booted")
        except Error as error:
            self._report(error)
            return
        self._logs.start_reading(settings.state_dir)
        try:
            domain = self._domain = BootHandle(self._with_debugging(settings))
        except AlreadyRunning as running:
            raise _already_running(running.directory) from None
        with reporting_waits(domain.directory):
            while not (domain.booted or self._stopping or domain.ended(0.01)):
                pass
        if domain.booted:
            self._logs.print_new()
            with contextlib.suppress(NotFound):
                report_status(admin.request(domain.directory, "status"), "is ready", as_json=False)
        elif not self._stopping and (failure := domain.failure()):
            self._domain = None
            domain.close()
            self._report(failure)

    def _reload(self, directory: RuntimeDir) -> None:
        settings = self._with_debugging(self._load("not reloaded"))
        admin.request(directory, "reload", settings=asdict(settings), dry_run=False, wait=self._wait)
        self._logs.say("reloaded")

    def _restart(self, directory: RuntimeDir, sources: set[str]) -> None:
        """Restart entries side by side. COMMANDs come last, since their old copies stop first."""
        status = admin.request(directory, "status")
        stopped = {it["name"] for it in status["stopped"]} - {it["name"] for it in status["servers"]}
        entries = [
            entry
            for entry in running_settings(directory)[0].entries
            if entry.name not in stopped and entry.launch.program not in (AGENT, DISTRIBUTOR)
        ]
        check_syntax(sources, {entry.launch.python for entry in entries if entry.launch.python})
        commands = {entry.name for entry in entries if entry.launch.kind is Kind.COMMAND}
        for names in ({entry.name for entry in entries} - commands, commands):
            with ThreadPoolExecutor(len(names) or 1) as pool:
                list(
                    pool.map(lambda it: admin.request(directory, "restart", name=it, wait=self._wait), names)
                )
        self._logs.say("restarted")


class _LogPrinter:
    """Prints a domain's logs, and keeps this command's own messages in order with them."""

    def __init__(self) -> None:
        self._reader: LogReader | None = None
        self._lock = threading.Lock()
        self._last_details: list[str] = []

    def start_reading(self, state_dir: str) -> None:
        self._reader = LogReader(state_dir, since=timestamp())

    @contextlib.contextmanager
    def following(self) -> Iterator[None]:
        finished = threading.Event()

        def follow() -> None:
            while not finished.wait(_LOG_INTERVAL):
                self.print_new()

        threading.Thread(target=follow, daemon=True).start()
        try:
            yield
        finally:
            finished.set()
            self.print_new()

    def print_new(self) -> None:
        with self._lock:
            for record in self._reader.read() if self._reader else ():
                if detail := record.fields.get("detail"):
                    self._last_details = [*self._last_details[-20:], detail]
                with contextlib.suppress(OSError):  # A closed pipe must not stop the domain.
                    echo(record.text)

    def say(self, text: str) -> None:
        self.print_new()
        with contextlib.suppress(OSError):
            warn(f"poolmgr: {text}")

    def say_error(self, error: Error) -> None:
        """Print an error, with its traceback unless the log has just shown that."""
        self.print_new()
        detail = getattr(error, "detail", "")
        self.say(f"{error}\n{'' if detail in self._last_details else detail}".rstrip())


def _already_running(directory: RuntimeDir) -> Error:
    remedy = f"stop it first with `poolmgr shutdown -c {os.path.relpath(directory.config)}`"
    return Error(f"{directory.name} is already running; {remedy}")
