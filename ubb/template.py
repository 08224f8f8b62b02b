"""Expands a PeopleSoft .ubx template into UBBCONFIG text.

A macro's value is data: it is escaped to suit the place where it lands, and never expanded again.
*PS_ENVFILE becomes the keyword ENVIRONMENT, so that nothing has to be written beside the template.
"""

import itertools
import re
import shlex
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from ubb.diagnostics import Findings
from ubb.lexer import escape, tokenize
from ubb.macros import Macros, MacroValue
from ubb.secrets import MASK
from ubb.source import SourceText, Span
from ubb.values import VARIABLE

_KEYWORD_BEFORE = re.compile(r'(?:\w+\s*=?\s*)?"?')
_LINE = re.compile(r".*\n|.+")
_MARKER = re.compile(r"\s*+(\{(!?)([A-Za-z_]\w*+)\})\s*+(?:#.*\s*)?")
_HEADER = re.compile(r"\s*+\*([A-Za-z_]++)\s*+(?:#.*\s*)?")
_DEFINE = re.compile(r"\s*+\{([A-Za-z_]\w*+)\}")
_DEFAULT = re.compile(r"\[\s*+(?:(y|yes)|n|no)\s*+\]", re.IGNORECASE)
_MACRO = (
    r"\{\$(?P<setting>[^{}\n]*+)\}|(?P<unclosed>\{\$)|(?<!\$)\{(?P<negated>!)?(?P<variable>[A-Za-z_]\w*+)\}"
    r"|<(?P<blank>[A-Za-z_][\w .\\-]*+)>"
)
_ANY_MACRO = re.compile(_MACRO)
_OUTSIDE = re.compile(
    rf'{_MACRO}|#.*|(?P<command>\b(?i:CLOPT|COMMAND|RCMD)\s*+=\s*+)?(?P<quote>["\u201c\u201d\u201e])'
)
_INSIDE = re.compile(rf'{_MACRO}|\\.|(?P<quote>["\u201c\u201d\u201e])')
_NEEDS_QUOTES = re.compile(r'[\s#="]')


class Piece(NamedTuple):
    text: str
    place: Span  # in the template
    copied: bool = False  # the text matches its place, character for character
    definition: Span | None = None  # where the .cfg gives the macro's value
    secret: bool = False


class GeneratedText(SourceText):
    """Text that a template generated, which remembers where each piece of it was written."""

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

    def origin(self, start: int, end: int) -> tuple[Span, Span | None]:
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
                return piece.definition, piece.place
        return place, None

    def _covering(self, start: int, end: int) -> range:
        return range(bisect_right(self._starts, start) - 1, bisect_right(self._starts, max(start, end - 1)))

    def _in_template(self, start: int, end: int) -> Span:
        indexes = self._covering(start, end)
        first, last = self._pieces[indexes[0]], self._pieces[indexes[-1]]
        left = first.place.start + (start - self._starts[indexes[0]] if first.copied else 0)
        right = last.place.start + end - self._starts[indexes[-1]] if last.copied else last.place.end
        return Span(first.place.source, left, max(left, right))


def expand(template: SourceText, macros: Macros, findings: Findings) -> SourceText | None:
    """Return the expanded text, or None after reporting a mistake in a macro or a block."""
    errors = findings.errors
    deque(tokenize(template, Findings("")), maxlen=0)  # the lexer marks the secrets to hide
    for match in _ANY_MACRO.finditer(template.text):
        macros.mark_used(match["setting"] or match["variable"] or match["blank"] or "")
    body, environment = _select_lines(template, macros, findings)
    variables = list(_variables(environment, findings))
    expander = _Expander(macros, findings)
    pieces = [piece for line in body for piece in expander.body(line)]
    for index, line in enumerate(variables):
        pieces.append(Piece(',\n "' if index else '\n*RESOURCES\nENVIRONMENT "', line))
        pieces += [*expander.variable(line), Piece('"', line)]
    macros.check_given()
    return GeneratedText(template, pieces) if findings.errors == errors else None


def _select_lines(template: SourceText, macros: Macros, findings: Findings) -> tuple[list[Span], list[Span]]:
    """Return the lines of the template's body, and those of its *PS_ENVFILE."""
    body: list[Span] = []
    environment: list[Span] = []
    into = body
    for line in _apply_flags(_read_defines(template, macros, findings), macros, findings):
        if header := _HEADER.fullmatch(template.text, line.start, line.end):
            name = header[1].upper()
            into = environment if name == "PS_ENVFILE" else body
            if name in ("PS_ENVFILE", "END"):
                continue
        into.append(line)
    return body, environment


def _read_defines(template: SourceText, macros: Macros, findings: Findings) -> list[Span]:
    """Give the flags of *PS_DEFINES to `macros`, and return the lines outside that section."""
    lines = []
    opening, flag = None, None
    for line in _LINE.finditer(template.text):
        header = _HEADER.fullmatch(line[0])
        if header and header[1].upper() == "PS_DEFINES":
            opening = Span(template, *line.span())
        elif opening is None or header:
            opening = None
            lines.append(Span(template, *line.span()))
        elif not line[0].lstrip().startswith("#"):
            if define := _DEFINE.match(line[0]):
                flag = define[1]
                macros.mark_used(flag)
            # A long question has its default on a later line.
            if flag and (default := _DEFAULT.search(line[0])):
                macros.define(flag, bool(default[1]))
    if opening:
        findings.error(opening, "*PS_DEFINES never ends", "write *END after its last flag")
    return lines


def _apply_flags(lines: list[Span], macros: Macros, findings: Findings) -> Iterator[Span]:
    opened: dict[str, Span] = {}
    excluding: set[str] = set()
    for line in lines:
        marker = _MARKER.fullmatch(line.source.text, line.start, line.end)
        if not marker or (macros.is_variable(marker[3]) and not marker[2]):
            if not excluding:
                yield line
        elif opened.pop(key := marker[1].upper(), None):
            excluding.discard(key)
        else:
            opened[key] = Span(line.source, *marker.span(1))
            if macros.flag(marker[3], opened[key]) == bool(marker[2]):
                excluding.add(key)
    for key, span in opened.items():
        findings.error(span, f"this {key} block is never closed", f"end it with {key} on a line of its own")


def _variables(lines: list[Span], findings: Findings) -> Iterator[Span]:
    """Yield the NAME=value lines, trimmed. Every value is hidden, since it may be a secret."""
    for source, start, end in lines:
        text = source.text[start:end].rstrip()
        line = Span(source, start + len(text) - len(text.lstrip()), start + len(text))
        if name := VARIABLE.match(source.text, line.start, line.end):
            source.hide(name.end(), line.end)
            yield line
        elif text.strip("\x1a \t") and not text.lstrip().startswith("#"):
            source.hide(line.start, line.end)
            message = "this line of *PS_ENVFILE, which is not shown, is ignored: it is not NAME=value"
            findings.warning(line, message, "write it with no `export` and no blank before =")


class _Expander:
    def __init__(self, macros: Macros, findings: Findings) -> None:
        self._macros = macros
        self._findings = findings
        self._in_string = False
        self._in_command = False

    def body(self, line: Span) -> Iterator[Piece]:
        source, copied, end = line
        position = copied
        while match := (_INSIDE if self._in_string else _OUTSIDE).search(source.text, position, end):
            position = match.end()
            if match["quote"]:
                self._in_command = not self._in_string and bool(match["command"])
                self._in_string = not self._in_string
            elif match.lastgroup:
                yield Piece(source.text[copied : match.start()], Span(source, copied, match.start()), True)
                yield self._in_body(match, Span(source, *match.span()))
                copied = position
        yield Piece(source.text[copied:end], Span(source, copied, end), True)

    def variable(self, line: Span) -> Iterator[Piece]:
        source, copied, end = line
        for match in _ANY_MACRO.finditer(source.text, copied, end):
            yield Piece(escape(source.text[copied : match.start()]), line)
            use = Span(source, *match.span())
            value = self._value(match, use)
            literal = re.sub(r"[\\$]", r"\\\g<0>", value.text)
            yield Piece(escape(literal), use, secret=value.secret)
            copied = match.end()
        yield Piece(escape(source.text[copied:end]), line)

    def _in_body(self, match: re.Match[str], use: Span) -> Piece:
        value = self._value(match, use)
        meant = value.text
        if self._in_command and value.one_word and match.string[use.start - 1] != "'":
            meant = shlex.quote(meant)
        if self._in_string:
            text = escape(meant)
        else:
            text = f'"{escape(meant)}"' if _NEEDS_QUOTES.search(meant) else meant
        return Piece(text, use, definition=value.definition, secret=value.secret)

    def _value(self, match: re.Match[str], use: Span) -> MacroValue:
        if match["unclosed"]:
            self._findings.error(use, "this macro has no closing brace", "write {$Section\\Key} on one line")
        elif match["negated"]:
            self._findings.error(use, "a flag's marker must be alone on its line", "move the rest off it")
        elif match["setting"] is not None:
            return self._macros.setting(match["setting"], use)
        else:
            return self._macros.variable(match["variable"] or match["blank"], use)
        return MacroValue("")
