"""Prints text, JSON and tables.

Text from files, servers and clients is escaped, so that it cannot send commands to a terminal. rich is slow
to import, so it is imported only to draw on a terminal.
"""

import contextlib
import json
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import click

from poolmgr.errors import Error

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def safe(text: str) -> str:
    """Escape every control character except newlines and tabs."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    return safe(text).replace("\n", "\\n").replace("\t", "\\t")


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 'es' if noun.endswith('s') else 's'}"


def slots_in_use(item: dict[str, Any]) -> str | None:
    """Return `37/200` for a queue or a server in `status`, or None if its servers have one slot each."""
    several = item.get("slots", 0) > item.get("servers", 1)  # an older supervisor reports no slots
    return f"{item['slots_used']}/{item['slots']}" if several else None


def echo(text: str) -> None:
    click.echo(safe(text))


def warn(text: str) -> None:
    click.echo(safe(text), err=True)


def echo_json(value: Any) -> None:
    """Print a value as JSON, with times in ISO 8601 and dataclasses as objects."""
    click.echo(json.dumps(value, indent=2, default=_jsonable))


def _jsonable(value: Any) -> Any:
    return value.isoformat() if hasattr(value, "isoformat") else vars(value)


def echo_changes(changes: list[str], as_json: bool, unchanged: str) -> None:
    if as_json:
        echo_json({"changes": changes})
    else:
        echo("\n".join(changes) or unchanged)


def echo_table(titles: Sequence[str], rows: Iterable[Sequence[object]], empty: str = "") -> None:
    """Print a table, or the message `empty` if there are no rows. Integers align right, and None is a dash.

    On a terminal, long cells wrap to fit the width. In a pipe, each row is one whole line.
    """
    rows = list(rows)
    if empty and not rows:
        echo(empty)
        return
    numeric = [any(isinstance(row[index], int) for row in rows) for index in range(len(titles))]
    cells = [["-" if value is None else one_line(str(value)) for value in row] for row in rows]
    (_draw_table if sys.stdout.isatty() else _print_table)(titles, cells, numeric)


def echo_listing(
    as_json: bool, value: Any, titles: Sequence[str], rows: Iterable[Sequence[object]], empty: str
) -> None:
    """Print `value` for --json, or else a table."""
    if as_json:
        echo_json(value)
    else:
        echo_table(titles, rows, empty)


def echo_records(as_json: bool, records: Sequence[Mapping[str, object]], empty: str) -> None:
    """Print records as JSON, or as a table whose titles are their keys."""
    titles = [key.upper() for key in records[0]] if records else []
    echo_listing(as_json, records, titles, [list(record.values()) for record in records], empty)


def _print_table(titles: Sequence[str], rows: list[list[str]], numeric: list[bool]) -> None:
    lines = [titles, *rows] if any(titles) else rows
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    specs = [f"{'>' if right else '<'}{width}" for right, width in zip(numeric, widths, strict=True)]
    echo("\n".join("  ".join(map(format, line, specs)).rstrip() for line in lines))


def _draw_table(titles: Sequence[str], rows: list[list[str]], numeric: list[bool]) -> None:
    from rich.console import Console
    from rich.table import Table

    table = Table(box=None, pad_edge=False, show_header=any(titles))
    for title, right in zip(titles, numeric, strict=True):
        table.add_column(title, justify="right" if right else "left", no_wrap=right, overflow="fold")
    for row in rows:
        table.add_row(*row)
    Console(markup=False, emoji=False, highlight=False).print(table)


@contextlib.contextmanager
def write_errors(path: str | None = None) -> Iterator[None]:
    """Turn an OSError into a message about the file that could not be written."""
    try:
        yield
    except OSError as error:
        raise Error(f"cannot write {path or error.filename}: {error.strerror}") from None
