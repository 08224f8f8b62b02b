"""Reads a PeopleSoft .cfg file, which has `[Section]`, `Key=value` and comment lines.

The file holds passwords, so an excerpt shows only headers, keys, and values that do not look secret.
configparser would not say where a value is.
"""

import re
from typing import NamedTuple

from ubb.diagnostics import Findings
from ubb.secrets import is_secret
from ubb.source import SourceText, Span

_LINE = re.compile(r"^[^\S\n]*+([^\s;#\x1a].*)", re.MULTILINE)
_HEADER = re.compile(r"\[([^\]]+)\]\s*(?:[;#].*)?")
_QUOTED = re.compile(r'"([^"]*)"')
_SETTING = re.compile(r"([^=\[][^=]*+)=\s*+(.*)")


class CfgSetting(NamedTuple):
    name: str  # Section\Key
    value: str
    span: Span
    earlier: Span | None  # a value that this one replaces


def folded(name: str) -> str:
    """Return the form in which names are compared."""
    return "\\".join(" ".join(part.split()) for part in name.upper().split("\\"))


def read(source: SourceText, findings: Findings) -> dict[str, CfgSetting]:
    """Return the file's settings, keyed by their folded names."""
    settings: dict[str, CfgSetting] = {}
    section = None
    for line in _LINE.finditer(source.text):
        text = line[1].rstrip()
        start, end = line.start(1), line.start(1) + len(text)
        if header := _HEADER.fullmatch(text):
            section = header[1].strip()
        elif section and (match := _SETTING.fullmatch(text)):
            name, span = f"{section}\\{match[1].strip()}", Span(source, start + match.start(2), end)
            if is_secret(match[1], match[2]):
                source.hide(span.start, span.end)
            value = quoted[1] if (quoted := _QUOTED.fullmatch(match[2])) else match[2]
            earlier = settings.get(folded(name))
            settings[folded(name)] = CfgSetting(name, value, span, earlier.span if earlier else None)
        else:
            source.hide(start, end)
            findings.warning(
                Span(source, start, end),
                "this line, which is not shown, is ignored: it is not Key=value under a [Section]",
                "correct it, or start it with ; to make it a comment",
            )
    return settings
