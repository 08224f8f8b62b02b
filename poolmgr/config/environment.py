"""Reads an ENVFILE: lines of `NAME=value`, in which `${NAME}` expands and quotes mean nothing."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

EnvLines = tuple[tuple[str, str], ...]

RESERVED = ("APPDIR", "TUXDIR", "TUXCONFIG", "TUXOFFSET")

_NAME = r"[A-Za-z_][A-Za-z0-9_]*+"
_LINE = re.compile(rf"[ \t]*+({_NAME})=([^\0\ufffd]*)")
_SPECIAL = re.compile(rf"\\([$\\])|\$\{{({_NAME})\}}")


class EnvFile(NamedTuple):
    lines: EnvLines
    malformed: list[int]  # line numbers only: the text may be a secret
    reserved: list[str]


def parse(text: str) -> EnvFile:
    lines, malformed, reserved = [], [], []
    for number, line in enumerate(text.split("\n"), 1):
        if match := _LINE.fullmatch(line):
            if match[1] in RESERVED:
                reserved.append(match[1])
            else:
                lines.append((match[1], match[2]))
        elif line.strip() and not line.lstrip().startswith("#"):
            malformed.append(number)
    return EnvFile(tuple(lines), malformed, reserved)


def literal(value: str) -> str:
    """Escape a value, so that `expand` gives it back unchanged."""
    return value.replace("\\", "\\\\").replace("$", "\\$")


def expand(base: Mapping[str, str], lines: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Return `base` with each line applied in turn. A name that is not yet set expands to nothing."""
    environment = dict(base)
    for name, value in lines:
        environment[name] = _SPECIAL.sub(lambda match: match[1] or environment.get(match[2], ""), value)
    return environment


def unset(known: Iterable[str], lines: EnvLines) -> list[str]:
    """Return the names that `lines` use before they are set. The `known` names are set from the start."""
    names, missing = set(known), []
    for name, value in lines:
        missing += [match[2] for match in _SPECIAL.finditer(value) if match[2] and match[2] not in names]
        names.add(name)
    return list(dict.fromkeys(missing))
