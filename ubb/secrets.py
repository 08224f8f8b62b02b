"""Recognises secrets by the names that they are given under, and masks them."""

import re

MASK = "*****"

_NAME = (
    r"(?:passw(?:or)?d|passphrase|(?<![a-z])pass(?![a-z])|pswd|pwd|secret|token|credential"
    r"|(?:api|private|access|encryption)[ _-]?key)"
)
_SECRET_NAME = re.compile(_NAME, re.IGNORECASE)
_IN_URL = re.compile(r"(://[^\s:/@]*+:|(?<![^\s=])\w++/)[^\s/]+(?=@)")
_IN_WORDS = re.compile(
    rf"((?<!\S)-[\w-]{{0,40}}?{_NAME}[\w-]{{0,40}}+\s++(?!-)|{_NAME}[\w-]{{0,40}}+=)"
    r"""(?:"[^"]*"|'[^']*'|[^\s"'])+""",
    re.IGNORECASE,
)


def is_secret(name: str, value: str) -> bool:
    return bool(value and (_SECRET_NAME.search(name) or mask_words(value) != value))


def mask_words(text: str) -> str:
    """Mask each X in `--password X`, `token=X`, `user/X@db` and `scheme://user:X@host`."""
    return _IN_WORDS.sub(rf"\1{MASK}", _IN_URL.sub(rf"\1{MASK}", text))


def mask_variable(text: str) -> str:
    """Mask the value of `NAME=value` if it is a secret."""
    name, _, value = text.partition("=")
    return f"{name}={MASK}" if is_secret(name, value) else text
