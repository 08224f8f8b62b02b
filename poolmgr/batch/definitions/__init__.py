"""The batch file: `loading` reads it into the frozen values of `model` and `calendars`."""

from collections.abc import Mapping
from typing import TypeVar

from poolmgr.errors import Error
from ubb.diagnostics import brief, suggest

T = TypeVar("T")


def look_up(kind: str, name: str, known: Mapping[str, T]) -> T:
    """Return `known[name]`, or raise an Error that suggests the nearest name."""
    if name not in known:
        choices = f"the choices are {brief(', '.join(known))}" if known else "none is defined"
        raise Error(f"there is no {kind} {brief(name)}; {suggest(name, known, choices)}")
    return known[name]
