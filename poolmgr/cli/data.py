"""Reads a request's data from the command line, and turns data into JSON for printing."""

import json
import sys
from datetime import date, time, timedelta
from typing import Any

import click


def read_data(data: str | None, as_json: bool) -> Any:
    """A dash stands for standard input."""
    text = sys.stdin.read() if data == "-" else data
    try:
        return json.loads(text) if as_json and text is not None else text
    except json.JSONDecodeError as error:
        raise click.UsageError(f"DATA is not JSON: {error}") from None


def to_json(value: Any) -> str:
    return json.dumps(as_plain(value))


def as_plain(value: Any) -> Any:
    """Turn a value into what JSON has. A time is in ISO 8601, and a duration is in seconds."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, list | tuple):
        return [as_plain(item) for item in value]
    if isinstance(value, dict):
        return {_plain_key(key): as_plain(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        try:
            return as_plain(sorted(value))
        except (TypeError, ArithmeticError):  # its members have no order among themselves
            return as_plain(sorted(value, key=repr))
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    if hasattr(value, "dtype"):  # a NumPy array, whose finest times `tolist` would turn into integers
        return as_plain((value.astype(str) if value.dtype.kind in "Mm" else value).tolist())
    return str(value)


def _plain_key(key: Any) -> Any:
    return str(key) if isinstance(key, tuple | frozenset) else as_plain(key)
