"""Storing any text in a database that cannot hold every character.

No database takes a lone surrogate, PostgreSQL takes no NUL, and one in LATIN1 takes no euro sign. Such a
character is stored as the control character SUB and six hexadecimal digits, and is restored when it is read.
"""

import re
import weakref
from collections.abc import Callable
from typing import Any

from sqlalchemy import Dialect, Engine, Text

_SUB = "\x1a"
_MAY_NEED_ESCAPE = re.compile(r"[^\x01-\x19\x1b-\x7f]")
_ESCAPE = re.compile(r"\x1a((?:0[0-9a-f]|10)[0-9a-f]{4})")
_codecs: weakref.WeakKeyDictionary[Dialect, str] = weakref.WeakKeyDictionary()


class EscapedText(Text):
    def adapt(self, cls: Any, **_: Any) -> Any:
        """Keep this type, which a dialect would otherwise replace with its own text type."""
        return EscapedText()

    def bind_processor(self, dialect: Dialect) -> Callable[[Any], Any]:
        def escape(match: re.Match[str]) -> str:
            character, codec = match[0], _codecs.get(dialect, "utf-8")
            fits = character > _SUB and character.encode(codec, "ignore").decode(codec) == character
            return character if fits else f"{_SUB}{ord(character):06x}"

        return lambda text: _MAY_NEED_ESCAPE.sub(escape, text) if isinstance(text, str) else text

    def result_processor(self, dialect: Dialect, coltype: object) -> Callable[[Any], Any]:
        return _unescape


def escape_all_text(engine: Engine) -> None:
    """Treat every Text column of this engine as EscapedText."""
    engine.dialect.colspecs = {**engine.dialect.colspecs, Text: EscapedText}


def set_codec(engine: Engine, codec: str) -> None:
    """Say which characters the engine's database can hold. The default is UTF-8."""
    _codecs[engine.dialect] = codec


def _unescape(text: str | None) -> str | None:
    return _ESCAPE.sub(lambda match: chr(int(match[1], 16)), text) if text and _SUB in text else text
