"""What becomes of the runs of an exception date."""

import re
from collections.abc import Container
from datetime import date

from poolmgr.batch.definitions.clock import ONE_DAY, parse_date
from ubb.diagnostics import suggest
from ubb.values import Invalid

SKIP = "skip"

_BUSINESS = {"next business day": 1, "previous business day": -1}
_DAYS = re.compile(r"([1-9][0-9]{0,2}) ?(?:days?|d) (before|after)")


def parse_move(text: str) -> str:
    words = " ".join(text.lower().replace("_", " ").split())
    if words == SKIP or words in _BUSINESS or _DAYS.fullmatch(words):
        return words
    if re.match(r"\d+[-/.]", words):
        return parse_date(words).isoformat()
    forms = "write skip, a date, next business day, previous business day, 2 days before or 1 day after"
    raise Invalid("does not say where the run goes", suggest(words, [SKIP, *_BUSINESS], forms))


def destination(due: date, move: str, excepted: Container[date]) -> date | None:
    """A move that is counted in days goes on in its direction until it is clear of exception dates."""
    if move == SKIP:
        return None
    if counted := _DAYS.fullmatch(move):
        step, count = 1 if counted[2] == "after" else -1, int(counted[1])
    elif move in _BUSINESS:
        step, count = _BUSINESS[move], 1
    else:
        return date.fromisoformat(move)
    day = due + step * count * ONE_DAY
    while day in excepted or (move in _BUSINESS and day.weekday() > 4):
        day += step * ONE_DAY
    return day
