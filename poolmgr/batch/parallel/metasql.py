"""Expands `%Table(NAME)` and `%ProcessInstance`. In quotes and comments, those and `:name` are only text.

The databases quote in different ways, so each has its own pattern. The dollar-quoted body of a PostgreSQL
`DO` block or function is code, and is expanded.
"""

import re
from collections.abc import Callable
from typing import Any

from sqlalchemy import Connection

_LETTER = r"(?:[A-Za-z_]|[^\x00-\x7f])"
_ESCAPED = r"'(?:[^'\\]|\\.|'')*+'"
# A string goes on in the next line if only blanks and comments stand between its parts.
_CONTINUED = rf"{_ESCAPED}(?:[ \t\f]*+(?:--[^\r\n]*+)?[\r\n](?:\s|--[^\r\n]*+)*+{_ESCAPED})*+"
_COMMENT_EDGE = re.compile(r"/\*|\*/")


def _syntax(*tokens: str) -> re.Pattern[str]:
    shared = r'"[^"]*"', "::", r"%Table\(\s*(?P<table>[^()]*?)\s*\)", r"(?P<instance>%ProcessInstance\b)"
    return re.compile("|".join((*tokens, *shared)), re.IGNORECASE | re.DOTALL)


def _postgresql(string: str) -> re.Pattern[str]:
    return _syntax(
        string,
        f"E{_CONTINUED}",
        r"--[^\r\n]*",
        r"(?P<comment>/\*)",
        rf"(?P<tag>\$(?:{_LETTER}(?:{_LETTER}|[0-9])*+)?\$)(?P<body>.*?)(?-i:(?P=tag))",
        rf"(?P<word>{_LETTER}(?:{_LETTER}|[0-9$])*+)",  # its last E, or a $ in it, opens no string
    )


SQLITE = _syntax("'[^']*'", "`[^`]*`", r"\[[^]]*]", r"--[^\n]*", r"/\*.*?(?:\*/|\Z)")
POSTGRESQL = _postgresql("'[^']*'")
_POSTGRESQL_WITH_BACKSLASHES = _postgresql(_CONTINUED)


def syntax_of(connection: Connection) -> re.Pattern[str]:
    if connection.dialect.name != "postgresql":
        return SQLITE
    driver: Any = connection.connection.driver_connection
    standard = driver.info.parameter_status("standard_conforming_strings") != "off"
    return POSTGRESQL if standard else _POSTGRESQL_WITH_BACKSLASHES


def expand(sql: str, table: Callable[[str], str], instance: int, syntax: re.Pattern[str] = SQLITE) -> str:
    """Return SQL for SQLAlchemy's `text`, in which a backslash protects a colon."""
    parts: list[str] = []
    done, words = 0, ["", "", ""]
    while token := syntax.search(sql, done):
        kind, end = token.lastgroup, token.end()
        if kind == "table":
            meaning = table(token["table"])
        elif kind == "instance":
            meaning = f"({instance:d})"
        elif kind == "body" and (words[-1] in ("DO", "AS") or words[-3:-1] == ["DO", "LANGUAGE"]):
            body = expand(token["body"], table, instance, syntax)
            meaning = token["tag"] + re.sub(r"(?<!\\):", r"\\:", body) + token["tag"]
            words.append("")
        else:
            end = _end_of_comment(sql, token.start()) if kind == "comment" else end
            meaning = sql[token.start() : end].replace(":", r"\:")
            words += [meaning.upper()] * (kind == "word")
        parts += sql[done : token.start()], meaning
        done = end
    return "".join(parts) + sql[done:]


def _end_of_comment(sql: str, start: int) -> int:
    """Find the end of a PostgreSQL comment, which may nest."""
    depth = 0
    for edge in _COMMENT_EDGE.finditer(sql, start):
        depth += 1 if edge[0] == "/*" else -1
        if not depth:
            return edge.end()
    return len(sql)
