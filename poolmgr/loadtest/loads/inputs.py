"""Reading what users write: numbers, durations and files, with errors that name the place and the remedy."""

import json
import os
import re
from collections.abc import Iterator
from typing import Any

from poolmgr.config import files
from poolmgr.config.tuning import parse_duration
from poolmgr.errors import Error
from ubb.diagnostics import brief

_NUMBER = re.compile(r"\+?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,3})?", re.ASCII | re.IGNORECASE)
_PER = {"s": 1, "m": 60, "min": 60, "h": 3600}
_FASTEST = 10**6


class BadInput(Error):
    def __init__(self, file: str, line: int | None, problem: str) -> None:
        super().__init__(f"{file}:{line}: {problem}" if line else f"{file}: {problem}")


def number(text: str, most: float = 1e9) -> float:
    """This and the other readers of a value raise ValueError."""
    if not _NUMBER.fullmatch(text.strip()) or float(text) > most:
        raise ValueError(f"{brief(text)} is not a number from 0 to {most:.0f}; write one such as 5 or 0.5")
    return float(text)


def whole(text: str, least: int = 0, most: int = 2**63) -> int:
    if not re.fullmatch(r"\+?\d{1,20}", text.strip(), re.ASCII) or not least <= int(text) <= most:
        bounds = f"from {least} to {most}" if most < 2**63 else f"from {least} up"
        raise ValueError(f"{brief(text)} is not a whole number {bounds}")
    return int(text)


def rate(text: str) -> float:
    """Requests a second, from `30`, `30/s`, `90/m` or `1000/h`."""
    count, slash, unit = text.partition("/")
    seconds = _PER.get(unit.strip().lower()) if slash else 1
    if seconds is None or not _NUMBER.fullmatch(count.strip()):
        raise ValueError(f"{brief(text)} is not a rate; write one such as 30, 0.5/s, 90/m or 1000/h")
    if float(count) / seconds > _FASTEST:
        raise ValueError(f"{brief(text)} is above the highest rate, {_FASTEST}/s")
    return float(count) / seconds


def nonzero_duration(text: str) -> float:
    """A duration that is not zero."""
    if seconds := parse_duration(text):
        return seconds
    raise ValueError(f"{brief(text)} is no time at all; write a duration above 0, such as 10s")


def percentage(text: str) -> float:
    """A fraction, from `10%`."""
    if not text.strip().endswith("%"):
        raise ValueError(f"{brief(text)} is not a percentage; write one such as 10%")
    return number(text.strip()[:-1]) / 100


def is_amount(value: object) -> bool:
    """Whether a value from a JSON file is a finite number, and not negative."""
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 1e18


def read_text(path: str) -> str:
    try:
        return files.read_text(path)
    except files.Unreadable as error:
        raise BadInput(path, None, f"the file {error.problem}; {error.fix}") from None


def json_lines(path: str, longest: int, *, torn_end: bool = False) -> Iterator[tuple[int, Any]]:
    """Each value, with its line number. `torn_end` forgives a last line whose writer was cut short."""
    if not os.path.isfile(path):
        read_text(path)  # which says what it is instead
    line = 0
    try:
        with open(path, encoding="utf-8-sig") as file:
            while text := file.readline(longest + 1):
                line += 1
                if len(text) > longest:
                    raise BadInput(path, line, f"the line is longer than {longest} characters")
                if text.isspace():
                    continue
                try:
                    value = json.loads(text)
                except (ValueError, RecursionError) as error:
                    if torn_end and not text.endswith("\n"):
                        return
                    why = getattr(error, "msg", "too large or too deep")
                    problem = f"{brief(text.strip())} is not JSON ({why}); write one whole value on each line"
                    raise BadInput(path, line, problem) from None
                yield line, value
    except UnicodeDecodeError:
        raise BadInput(path, None, "the file is not UTF-8 text; save it as that") from None
    except OSError as error:
        raise BadInput(path, None, f"the file cannot be read: {error.strerror}") from None
