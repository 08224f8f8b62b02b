"""Text that a template generated, which remembers where each piece of it was written."""

import itertools
import re
from bisect import bisect_right
from typing import NamedTuple

from ubb.secrets import MASK
from ubb.source import Origin, SourceText, Span

_KEYWORD_BEFORE = re.compile(r'(?:\w+\s*=?\s*)?"?')


class Piece(NamedTuple):
    text: str
    place: Span  # in the template
    copied: bool = False  # the text matches its place, character for character
    definition: Span | None = None  # where the .cfg gives the macro's value
    secret: bool = False


class GeneratedText(SourceText):
    def __init__(self, template: SourceText, pieces: list[Piece]) -> None:
        end = Span(template, len(template.text), len(template.text))
        self._pieces = [*(piece for piece in pieces if piece.text), Piece("", end)]
        self._starts = [0, *itertools.accumulate(len(piece.text) for piece in self._pieces[:-1])]
        super().__init__(template.name, "".join(piece.text for piece in pieces))

    def line_at(self, position: int) -> int:
        return self._in_template(position, position).line

    def masked(self, start: int, end: int) -> str | None:
        indexes = self._covering(start, end)
        if not any(self._pieces[index].secret for index in indexes):
            return None
        return "".join(
            MASK
            if self._pieces[index].secret
            else self._pieces[index].text[max(0, start - self._starts[index]) : end - self._starts[index]]
            for index in indexes
        )

    def origin(self, start: int, end: int) -> Origin:
        """Point into the .cfg if the range is one of its values, with or without a keyword before it."""
        place = self._in_template(start, end)
        for index in self._covering(start, end):
            piece, first = self._pieces[index], self._starts[index]
            past = first + len(piece.text)
            if (
                piece.definition
                and _KEYWORD_BEFORE.fullmatch(self.text[start:first])
                and self.text[past:end] in ("", '"')
                and self.shown[first:past] == piece.text
            ):
                return Origin(piece.definition, used_at=piece.place)
        return Origin(place)

    def _covering(self, start: int, end: int) -> range:
        return range(bisect_right(self._starts, start) - 1, bisect_right(self._starts, max(start, end - 1)))

    def _in_template(self, start: int, end: int) -> Span:
        indexes = self._covering(start, end)
        first, last = self._pieces[indexes[0]], self._pieces[indexes[-1]]
        left = first.place.start + (start - self._starts[indexes[0]] if first.copied else 0)
        right = last.place.start + end - self._starts[indexes[-1]] if last.copied else last.place.end
        return Span(first.place.source, left, max(left, right))
