"""Shows the progress of a long command, and lets the user end the command early."""

import contextlib
import signal
import sys
import time
from collections.abc import Callable, Iterator

from poolmgr.cli.output import one_line, warn

_REDRAW_INTERVAL = 0.5
_LOG_INTERVAL = 5.0


class ProgressLine:
    """Progress on standard error: a bar on a terminal, or a line every few seconds in a pipe or a log."""

    def __init__(self, quiet: bool, total: float | None = None) -> None:
        self._quiet = quiet
        self._bar = None
        self._next = time.monotonic() + 1.0
        if sys.stderr.isatty() and not quiet:
            from rich.console import Console
            from rich.progress import BarColumn, Progress, TextColumn

            text = TextColumn("{task.description}", markup=False)
            columns = (BarColumn(12), text) if total else (text,)
            # `bench` forks, so rich must not start a thread to refresh the bar.
            self._bar = Progress(*columns, console=Console(stderr=True), auto_refresh=False, transient=True)
            self._task = self._bar.add_task("", total=total)
            self._next = 0.0

    @property
    def due(self) -> bool:
        return not self._quiet and time.monotonic() >= self._next

    def show(self, text: str, completed: float = 0) -> None:
        if not self.due:
            return
        self._next = time.monotonic() + (_REDRAW_INTERVAL if self._bar else _LOG_INTERVAL)
        if self._bar:
            self._bar.update(self._task, description=one_line(text), completed=completed, refresh=True)
            self._bar.start()
        else:
            warn(text)

    def close(self) -> None:
        if self._bar:
            self._bar.stop()


@contextlib.contextmanager
def interruption() -> Iterator[Callable[[], bool]]:
    """Yield a function that says whether Ctrl-C or SIGTERM has come. A second signal ends the command."""
    received: list[int] = []

    def on_signal(number: int, frame: object) -> None:
        if received:
            raise KeyboardInterrupt
        received.append(number)

    previous = {number: signal.signal(number, on_signal) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield lambda: bool(received)
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
