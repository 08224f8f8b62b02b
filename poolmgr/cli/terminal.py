"""Writing for a terminal. Text from files, servers and clients must not be able to steer it."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

import click

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def safe(text: str) -> str:
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    return safe(text).replace("\n", "\\n").replace("\t", "\\t")


def say(text: str) -> None:
    click.echo(safe(text))


def warn(text: str) -> None:
    click.echo(safe(text), err=True)


def say_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2))


def say_changes(changes: list[str], as_json: bool, otherwise: str) -> None:
    if as_json:
        say_json({"changes": changes})
    else:
        say("\n".join(changes) or otherwise)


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
