"""Days of the week and of the month, and months, by name."""

import calendar
import functools
import itertools
import re
from collections.abc import Collection, Sequence

from ubb.diagnostics import suggest
from ubb.values import Invalid

WEEK = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
YEAR = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)

_SETS = {"daily": range(7), "day": range(7), "weekday": range(5), "weekend": range(5, 7)}
_ORDINALS = {"first": 1, "second": 2, "third": 3, "fourth": 4, "fifth": 5, "last": 0}


def parse_weekdays(text: str) -> list[int]:
    """Monday is 0."""
    named = _SETS.get(text.lower().removesuffix("s"))
    fix = "write days such as mon, mon-fri, weekdays or daily"
    return list(named) if named else _stretch(text, WEEK, "a day of the week", fix)


def parse_months(text: str) -> list[int]:
    """January is 1."""
    if re.fullmatch("0?[1-9]|1[0-2]", text):
        return [int(text)]
    return [month + 1 for month in _stretch(text, YEAR, "a month", "write months such as jan or oct-mar")]


def _stretch(text: str, names: Sequence[str], noun: str, fix: str) -> list[int]:
    """One name, or a range that may go round the end."""
    ends = []
    for word in re.split("[-\u2013]", text.lower(), maxsplit=1):
        word = word.strip()
        found = [n for n, name in enumerate(names) if len(word) >= 3 and f"{name}s".startswith(word)]
        if not found:
            raise Invalid(f"is not {noun}", suggest(word, [*names, *(name[:3] for name in names)], fix))
        ends += found
    return [(ends[0] + step) % len(names) for step in range((ends[-1] - ends[0]) % len(names) + 1)]


def show_weekdays(days: Collection[int]) -> str:
    if len(set(days)) == 7:
        return "daily"
    groups = itertools.groupby(enumerate(sorted(set(days))), lambda pair: pair[1] - pair[0])
    runs = [[WEEK[day][:3] for _, day in group] for _, group in groups]
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 2 else ",".join(run) for run in runs)


@functools.lru_cache(maxsize=1024)
def parse_monthly(text: str) -> tuple[int, tuple[int, ...]]:
    """`15`, `last` or `2nd tue`: which one (0 for the last), among which days of the week."""
    which, _, among = text.lower().partition(" ")
    number = re.fullmatch("(0?[1-9]|[12][0-9]|3[01])(?:st|nd|rd|th)?", which)
    if not number and which not in _ORDINALS:
        raise Invalid("is not a day of the month", "write 1 to 31, last, 2nd tue or last fri")
    nth, days = int(number[1]) if number else _ORDINALS[which], parse_weekdays(among.strip() or "day")
    if nth > 4 * len(days) + min(3, len(days)):
        raise Invalid("is in no month", "write a lower number, or last")
    return nth, tuple(days)


def day_of_month(rule: str, year: int, month: int) -> int | None:
    return _day_of_month(rule, *calendar.monthrange(year, month))


@functools.lru_cache(maxsize=4096)
def _day_of_month(rule: str, first_weekday: int, length: int) -> int | None:
    nth, among = parse_monthly(rule)
    days = [day + 1 for day in range(length) if (first_weekday + day) % 7 in among]
    return days[nth - 1] if nth <= len(days) else None
