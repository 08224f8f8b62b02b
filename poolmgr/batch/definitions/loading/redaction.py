"""Finds the secrets in a batch file's text. It works line by line, since the file may not be valid YAML."""

import re
from collections.abc import Iterator

from ubb.source import SourceText

_USER = re.compile(r"://[^:]*+:")
_MISTYPED_USER = re.compile(r":(?![\s/])")
_ABOUT_DATABASE = re.compile("database|postgres|host", re.IGNORECASE)
_WITHOUT_HOST = re.compile(r"://[^:/@\s\[]*+:(?!\d{1,5}(?:[/?\"'\s]|$))(.+)")
_PARAMETER = re.compile(r"password ?=(.+)", re.IGNORECASE)
_KEY = re.compile(r"(?:password|webhook)['\"]?: ++(?!\{ *(?:env|file): )(.+?)(?=, \w+: |$)", re.IGNORECASE)


def redacted_source(name: str, text: str) -> SourceText:
    """Return a source whose excerpts show stars in place of passwords."""
    source = SourceText(name, text)
    for offset, line in zip(source.line_starts, text.split("\n"), strict=True):
        for start, end in secret_ranges(line):
            source.hide(offset + start, offset + end)
    return source


def secret_ranges(line: str) -> Iterator[tuple[int, int]]:
    login = line.rpartition("@")[0]
    if user := _USER.search(login) or (_ABOUT_DATABASE.search(line) and _MISTYPED_USER.search(login)):
        yield user.end(), len(login)
    elif rest := _WITHOUT_HOST.search(line):
        yield rest.span(1)
    if parameter := _PARAMETER.search(line):
        yield parameter.span(1)
    yield from (key.span(1) for key in _KEY.finditer(line))
