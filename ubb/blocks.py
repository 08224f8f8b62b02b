"""Which lines of a PeopleSoft template count: its flags' blocks, *PS_DEFINES and *PS_ENVFILE."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ubb.diagnostics import Findings
from ubb.macros import Macros
from ubb.source import Source, Span

_LINE = re.compile(r".*\n|.+")
_MARKER = re.compile(r"\s*+(\{(!?)([A-Za-z_]\w*+)\})\s*+(?:#.*\s*)?")
_HEADER = re.compile(r"\s*+\*([A-Za-z_]++)\s*+(?:#.*\s*)?")
_DEFINE = re.compile(r"\s*+\{([A-Za-z_]\w*+)\}")
_DEFAULT = re.compile(r"\[\s*+(?:(y|yes)|n|no)\s*+\]", re.IGNORECASE)


class Lines(NamedTuple):
    body: list[Span]
    environment: list[Span]


def select(template: Source, macros: Macros, findings: Findings) -> Lines:
    lines = Lines([], [])
    into = lines.body
    for line in _kept(_after_defines(template, macros, findings), macros, findings):
        if header := _HEADER.fullmatch(template.text, line.start, line.end):
            name = header[1].upper()
            into = lines.environment if name == "PS_ENVFILE" else lines.body
            if name in ("PS_ENVFILE", "END"):
                continue
        into.append(line)
    return lines


def _after_defines(template: Source, macros: Macros, findings: Findings) -> list[Span]:
    """The lines outside *PS_DEFINES, whose flags are given to `macros`."""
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
                macros.send_control(flag)
            # A long question has its default on a later line.
            if flag and (default := _DEFAULT.search(line[0])):
                macros.define(flag, bool(default[1]))
    if opening:
        findings.error(opening, "*PS_DEFINES never ends", "write *END after its last flag")
    return lines


def _kept(lines: list[Span], macros: Macros, findings: Findings) -> Iterator[Span]:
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
