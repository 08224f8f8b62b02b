"""Writing for a terminal. Text from files, servers and clients must not be able to steer it.

While a long command runs: a line of progress, and a way to end it early.
"""

import contextlib
import json
import re
import shutil
import signal
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import click

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def safe(text: str) -> str:
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    return safe(text).replace("\n", "\\n").replace("\t", "\\t")


def echo(text: str) -> None:
    click.echo(safe(text))


def warn(text: str) -> None:
    click.echo(safe(text), err=True)


def echo_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2))


def echo_changes(changes: list[str], as_json: bool, otherwise: str) -> None:
    if as_json:
        echo_json({"changes": changes})
    else:
        echo("\n".join(changes) or otherwise)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def table(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Columns of numbers are set to the right. None shows as a dash."""
    rows = list(rows)
    cells = [titles, *(["-" if value is None else one_line(str(value)) for value in row] for row in rows)]
    columns = range(len(titles))
    widths = [max(len(line[index]) for line in cells) for index in columns]
    numeric = [any(isinstance(row[index], int) for row in rows) for index in columns]
    return "\n".join(
        "  ".join((str.rjust if numeric[i] else str.ljust)(line[i], widths[i]) for i in columns).rstrip()
        for line in cells
    )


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
