"""Selects the lines of a PeopleSoft template: it applies the flags, and sets *PS_ENVFILE apart."""

import re
from collections.abc import Iterator

from ubb.diagnostics import Findings
from ubb.macros import Macros
from ubb.source import SourceText, Span

_LINE = re.compile(r".*\n|.+")
_MARKER = re.compile(r"\s*+(\{(!?)([A-Za-z_]\w*+)\})\s*+(?:#.*\s*)?")
_HEADER = re.compile(r"\s*+\*([A-Za-z_]++)\s*+(?:#.*\s*)?")
_DEFINE = re.compile(r"\s*+\{([A-Za-z_]\w*+)\}")
_DEFAULT = re.compile(r"\[\s*+(?:(y|yes)|n|no)\s*+\]", re.IGNORECASE)


def select(template: SourceText, macros: Macros, findings: Findings) -> tuple[list[Span], list[Span]]:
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
