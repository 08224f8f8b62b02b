"""The classes from which keywords.py builds its table of sections and keywords."""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any, Generic, TypeVar

from ubb.values import Type

T = TypeVar("T")


class KeywordRole(Enum):
    TUXEDO = auto()
    EXTENSION = auto()
    INERT = auto()  # accepted and checked, with no effect here


@dataclass(frozen=True, eq=False)
class Keyword(Generic[T]):
    name: str
    type: Type[T]
    default: str | None  # as it would be written
    meaning: str
    role: KeywordRole

    @cached_property
    def default_value(self) -> T:
        if self.default is None:
            raise LookupError(f"{self.name} has no default")
        return self.type.parse(self.default)


class Section:
    def __init__(self, name: str, entry_name: Type[str] | None, meaning: str) -> None:
        self.name = name
        self.entry_name = entry_name
        self.meaning = meaning
        self.keywords: dict[str, Keyword[Any]] = {}

    def tuxedo(self, name: str, kind: Type[T], default: str | None, meaning: str) -> Keyword[T]:
        return self._add(Keyword(name, kind, default, meaning, KeywordRole.TUXEDO))

    def extension(self, name: str, kind: Type[T], default: str | None, meaning: str) -> Keyword[T]:
        return self._add(Keyword(name, kind, default, meaning, KeywordRole.EXTENSION))

    def inert(self, names: str, kind: Type[Any]) -> None:
        for name in names.split():
            self._add(Keyword(name, kind, None, "", KeywordRole.INERT))

    def _add(self, keyword: Keyword[T]) -> Keyword[T]:
        self.keywords[keyword.name] = keyword
        return keyword
