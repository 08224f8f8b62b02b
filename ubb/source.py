"""A file's text, and places in it."""

import re
from bisect import bisect_right
from functools import cached_property
from typing import NamedTuple

EXCERPT_WIDTH = 120

# The lexer hides the values it meets. This finds those it cannot: in a comment, or inside another string.
_MENTIONED_SECRET = re.compile(
    r"(?:OPEN|CLOSE)INFO[ \t]*+=?+(?![ \t]*+(?:\"\**+\"|\*++)(?!\S))(.*)", re.IGNORECASE
)


def printable(text: str) -> str:
    """Replace the characters that a terminal would obey. The length stays the same."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else " " if c.isspace() else "?" for c in text)


def conceal(text: str) -> str:
    """Put stars from any OPENINFO or CLOSEINFO to the end of its line. The length stays the same."""
    return _MENTIONED_SECRET.sub(lambda m: text[m.start() : m.start(1)] + "*" * len(m[1]), text)


class SourceText:
    def __init__(self, name: str, text: str) -> None:
        self.name = name
        self.text = text
        self._secrets: list[tuple[int, int]] = []

    def hide(self, start: int, end: int) -> None:
        """Keep a range of the text out of every excerpt."""
        self._secrets.append((start, end))
        self.__dict__.pop("shown", None)

    def line_at(self, position: int) -> int:
        """Return the line number of a position, in the file that the user wrote."""
        return bisect_right(self.line_starts, position)

    def origin(self, start: int, end: int) -> tuple["Span", "Span | None"]:
        """Return where a range was written and, if that is in a .cfg, the macro that uses its value."""
        return Span(self, start, end), None

    def masked(self, start: int, end: int) -> str | None:
        """Return a range with stars for the secrets that macros put in it, or None if it has none."""
        return None

    @cached_property
    def shown(self) -> str:
        """The text at the same length, with stars for its secrets."""
        parts = []
        position = 0
        for start, end in sorted(self._secrets):
            start, end = max(start, position), max(end, position)
            parts += [self.text[position:start], re.sub(r'[^"\n]', "*", self.text[start:end])]
            position = end
        return conceal("".join([*parts, self.text[position:]]))

    @cached_property
    def line_starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer("\n", self.text))]


class Span(NamedTuple):
    source: SourceText
    start: int
    end: int

    @property
    def line(self) -> int:
        return self.source.line_at(self.start)

    @property
    def column(self) -> int:
        starts = self.source.line_starts
        return self.start - starts[bisect_right(starts, self.start) - 1] + 1

    def through(self, last: "Span") -> "Span":
        return Span(self.source, self.start, last.end)

    def excerpt(self) -> tuple[str, str]:
        """Return the span's first line, cut to a readable width, and the carets that go under it."""
        line_start = self.start - self.column + 1
        left = line_start if self.column < EXCERPT_WIDTH - 20 else self.start - EXCERPT_WIDTH // 2
        window = self.source.shown[left : left + EXCERPT_WIDTH + 1].partition("\n")[0]
        text = printable(window[:EXCERPT_WIDTH])
        lead = "..." if left > line_start else ""
        tail = "..." if len(window) > EXCERPT_WIDTH else ""
        indent = self.start - left
        width = max(1, min(self.end - self.start, len(text) - indent))
        return (lead + text + tail).rstrip(), " " * (len(lead) + indent) + "^" * width
