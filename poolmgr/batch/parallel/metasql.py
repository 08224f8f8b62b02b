"""`%Table(NAME)` and `%ProcessInstance`. Inside quotes and comments, those and `:name` are only text."""

import re
from collections.abc import Callable

_TOKEN = re.compile(
    r"""(?P<text>'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/|::)|%Table\(\s*(?P<table>[^()]*?)\s*\)|%ProcessInstance\b""",
    re.IGNORECASE | re.DOTALL,
)


def expand(sql: str, table: Callable[[str], str], instance: int) -> str:
    def meaning(token: re.Match[str]) -> str:
        if token["text"]:
            return token["text"].replace(":", r"\:")
        return f"({instance:d})" if token["table"] is None else table(token["table"])

    return _TOKEN.sub(meaning, sql)
