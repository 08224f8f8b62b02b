"""While a long command runs: a line of progress, and a way to end it early."""

import contextlib
import shutil
import signal
import sys
import time
from collections.abc import Callable, Iterator

import click

_REDRAW = 0.5
_REPEAT = 5.0


class Ticker:
    """On a terminal it rewrites one line. Elsewhere, such as in a CI log, it adds one now and then."""

    def __init__(self, quiet: bool) -> None:
        self._quiet = quiet
        self._terminal = sys.stderr.isatty()
        self._next = time.monotonic() + (0.0 if self._terminal else 1.0)

    @property
    def due(self) -> bool:
        return not self._quiet and time.monotonic() >= self._next

    def show(self, text: str) -> None:
        if self.due:
            self._next = time.monotonic() + (_REDRAW if self._terminal else _REPEAT)
            if self._terminal:
                text = f"\r{text[: shutil.get_terminal_size().columns - 1]}\x1b[K"
            click.echo(text, err=True, nl=not self._terminal)

    def close(self) -> None:
        if self._terminal and not self._quiet:
            click.echo("\r\x1b[K", err=True, nl=False)


@contextlib.contextmanager
def interruption() -> Iterator[Callable[[], bool]]:
    """Says whether Ctrl-C or SIGTERM has come. A second one ends the command at once."""
    heard: list[int] = []

    def hear(number: int, frame: object) -> None:
        if heard:
            raise KeyboardInterrupt
        heard.append(number)

    before = {number: signal.signal(number, hear) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield lambda: bool(heard)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
