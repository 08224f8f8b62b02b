"""A routing criterion's RANGES: `low[-high]:group,...`."""

import re

from ubb.diagnostics import brief
from ubb.values import Invalid, Type

_BOUND = r"(?:[-+]?+(?:[0-9]++\.?+[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?|'(?:[^'\\]|\\.)*+'|MIN|MAX)"
_RANGE = re.compile(rf"\s*+(?:(\*)|{_BOUND}(?:\s*+-\s*+{_BOUND})?)\s*+:\s*+([^\s,:]++)\s*+(?:,|\Z)")


class Ranges(Type[tuple[str, ...]]):
    """Read as the groups that it names, since nothing here routes by data."""

    def describe(self) -> str:
        return '"low[-high]:group,..."'

    def parse(self, text: str) -> tuple[str, ...]:
        groups = []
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
            groups.append(match[2])
        return tuple(group for group in groups if group != "*")
