"""Reads a routing criterion's RANGES, which is `low[-high]:group,...`."""

import re
from decimal import Decimal
from typing import Any, NamedTuple, cast

from ubb.diagnostics import brief
from ubb.values import Invalid, Type

_BOUND = r"(?:[-+]?+(?:[0-9]++\.?+[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?|'(?:[^'\\]|\\.)*+'|MIN|MAX)"
_RANGE = re.compile(rf"\s*+(?:(\*)|({_BOUND})(?:\s*+-\s*+({_BOUND}))?)\s*+:\s*+([^\s,:]++)\s*+(?:,|\Z)")

ANY = "*"


class Range(NamedTuple):
    """One range, with its bounds as they were written."""

    low: str
    high: str
    group: str


def bound(text: str) -> Decimal | str | None:
    """Return a bound's value, or None for MIN, MAX and *."""
    if text in ("MIN", "MAX", ANY):
        return None
    return re.sub(r"\\(.)", r"\1", text[1:-1]) if text.startswith("'") else Decimal(text)


class RangeList(Type[tuple[Range, ...]]):
    def describe(self) -> str:
        return '"low[-high]:group,..."'

    def parse(self, text: str) -> tuple[Range, ...]:
        found = []
        position = 0
        text = text.rstrip()
        while position < len(text):
            match = _RANGE.match(text, position)
            if not match:
                fix = f"write {self.describe()}; a bound is a number, a 'string', MIN or MAX"
                raise Invalid(f"cannot be read from {brief(text[position:].strip())}", fix)
            position = match.end()
            if match[1] and position < len(text):
                raise Invalid("has ranges after *, which takes all the rest", "move * to the end")
            low = match[1] or match[2]
            found.append(_checked(Range(low, match[3] or low, match[4])))
        return tuple(found)


def _checked(each: Range) -> Range:
    try:
        low, high = ends = [cast(Any, bound(end)) for end in each[:2]]
    except ArithmeticError:
        raise Invalid(f"has a number that is too large in {brief(each.low)}", "correct it") from None
    if None not in ends and type(low) is not type(high):
        raise Invalid("has a range with both numbers and strings", "write its two bounds in one way")
    if each.low == "MAX" or each.high == "MIN" or (None not in ends and low > high):
        raise Invalid(f"has nothing in {brief(each.low)}-{brief(each.high)}", "write the lower bound first")
    return each
