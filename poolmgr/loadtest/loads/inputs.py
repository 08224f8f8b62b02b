"""Parses the numbers, durations and files of a load. A parser of one value raises ValueError."""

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
_SECONDS_PER = {"s": 1, "m": 60, "min": 60, "h": 3600}
_MAX_RATE = 10**6


class BadInput(Error):
    def __init__(self, file: str, line: int | None, problem: str) -> None:
        super().__init__(f"{file}:{line}: {problem}" if line else f"{file}: {problem}")


def number(text: str, most: float = 1e9) -> float:
    if not _NUMBER.fullmatch(text.strip()) or float(text) > most:
        raise ValueError(f"{brief(text)} is not a number from 0 to {most:.0f}; write one such as 5 or 0.5")
    return float(text)


def whole(text: str, least: int = 0, most: int = 2**63) -> int:
    if not re.fullmatch(r"\+?\d{1,20}", text.strip(), re.ASCII) or not least <= int(text) <= most:
        bounds = f"from {least} to {most}" if most < 2**63 else f"from {least} up"
        raise ValueError(f"{brief(text)} is not a whole number {bounds}")
    return int(text)


def rate(text: str) -> float:
    """Return the requests per second in `30`, `30/s`, `90/m` or `1000/h`."""
    count, slash, unit = text.partition("/")
    seconds = _SECONDS_PER.get(unit.strip().lower()) if slash else 1
    if seconds is None or not _NUMBER.fullmatch(count.strip()):
        raise ValueError(f"{brief(text)} is not a rate; write one such as 30, 0.5/s, 90/m or 1000/h")
    if float(count) / seconds > _MAX_RATE:
        raise ValueError(f"{brief(text)} is above the highest rate, {_MAX_RATE}/s")
    return float(count) / seconds


def nonzero_duration(text: str) -> float:
    if seconds := parse_duration(text):
        return seconds
    raise ValueError(f"{brief(text)} is no time at all; write a duration above 0, such as 10s")


def percentage(text: str) -> float:
    """Return the fraction that a text such as `10%` stands for."""
    if not text.strip().endswith("%"):
        raise ValueError(f"{brief(text)} is not a percentage; write one such as 10%")
    return number(text.strip()[:-1]) / 100


def is_amount(value: object) -> bool:
    """Tell whether a value from a JSON file is a finite number, and not negative."""
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 1e18


def read_text(path: str) -> str:
    try:
        return files.read_text(path)
    except files.Unreadable as error:
        raise BadInput(path, None, f"the file {error.problem}; {error.fix}") from None


def json_lines(path: str, longest: int, *, torn_end: bool = False) -> Iterator[tuple[int, Any]]:
    """Yield each line's number and value. `torn_end` ignores a last line that was not written whole."""
    if not os.path.isfile(path):
        read_text(path)  # raises an error that says what is wrong with the path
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
