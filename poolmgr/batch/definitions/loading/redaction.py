"""Where a file's text may hold a secret. It goes by lines, since the file may not be YAML."""

import re
from collections.abc import Iterator

from ubb.source import Source

_USER = re.compile(r"://[^:]*+:")
_MISTYPED_USER = re.compile(r":(?![\s/])")
_ABOUT_DATABASE = re.compile("database|postgres|host", re.IGNORECASE)
_WITHOUT_HOST = re.compile(r"://[^:/@\s\[]*+:(?!\d{1,5}(?:[/?\"'\s]|$))(.+)")
_PARAMETER = re.compile(r"password ?=(.+)", re.IGNORECASE)
_KEY = re.compile(r"(?:password|webhook)['\"]?: ++(?!\{ *(?:env|file): )(.+?)(?=, \w+: |$)", re.IGNORECASE)


def guarded(name: str, text: str) -> Source:
    """A source whose excerpts have stars for passwords."""
    source = Source(name, text)
    for offset, line in zip(source.line_starts, text.split("\n"), strict=True):
        done = 0
        for start, end in sorted(stretches(line)):
            if end > done:
                source.hide(offset + max(start, done), offset + end)
                done = end
    return source


def stretches(line: str) -> Iterator[tuple[int, int]]:
    login = line.rpartition("@")[0]
    if user := _USER.search(login) or (_ABOUT_DATABASE.search(line) and _MISTYPED_USER.search(login)):
        yield user.end(), len(login)
    elif rest := _WITHOUT_HOST.search(line):
        yield rest.span(1)
    if parameter := _PARAMETER.search(line):
        yield parameter.span(1)
    yield from (key.span(1) for key in _KEY.finditer(line))
