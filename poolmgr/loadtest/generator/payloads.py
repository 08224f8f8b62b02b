"""What requests carry. A source is opened only by `bench`, so that `simulate` runs no code of the user's."""

import importlib
import inspect
import os
import runpy
from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Any, Protocol

from poolmgr.errors import Error
from poolmgr.loadtest.loads.inputs import BadInput, json_lines
from poolmgr.runtime import imports
from poolmgr.wire.codec import encode
from ubb.diagnostics import brief, suggest

Maker = Callable[[int, Random], Any]  # gets the request's number among those of its service, from 0

_LARGEST = 100 * 2**20


class Source(Protocol):
    def open(self) -> Maker: ...


@dataclass(frozen=True)
class Fixed:
    data: Any

    def open(self) -> Maker:
        try:
            encode(self.data)
        except TypeError as error:
            raise Error(str(error)) from None
        return lambda number, random: self.data


@dataclass(frozen=True)
class Lines:
    """A JSON-lines file, used in order and then from the top again."""

    path: str

    def open(self) -> Maker:
        if os.path.isfile(self.path) and os.path.getsize(self.path) > _LARGEST:
            raise BadInput(self.path, None, "the file is larger than 100 MB; use part of it, or a function")
        values = []
        for line, value in json_lines(self.path, _LARGEST):
            try:
                encode(value)
            except TypeError as error:
                raise BadInput(self.path, line, str(error)) from None
            values.append(value)
        if not values:
            raise BadInput(self.path, None, "the file is empty; write one JSON value on each line")
        return lambda number, random: values[number % len(values)]


@dataclass(frozen=True)
class Function:
    """`FILE.py:NAME` or `MODULE:NAME`, looked for from `folder`."""

    text: str
    folder: str = "."

    def __post_init__(self) -> None:
        place, _, name = self.text.rpartition(":")
        if not place or not name.isidentifier():
            raise ValueError(f"{brief(self.text)} is not FILE.py:FUNCTION or MODULE:FUNCTION")

    def open(self) -> Maker:
        place, _, name = self.text.rpartition(":")
        names = self._names(place)
        function = names.get(name)
        if not callable(function):
            known = [key for key, value in names.items() if callable(value)]
            raise Error(f"{place} has no function {name}; {suggest(name, known, 'define it')}")
        try:
            wanted = min(2, len(inspect.signature(function).parameters))
        except ValueError:
            wanted = 0

        def make(number: int, random: Random) -> Any:
            try:
                return function(*(number, random)[:wanted])
            except (Exception, SystemExit) as error:
                raise Error(f"{self.text} raised {error!r} for request {number}") from None

        return make

    def _names(self, place: str) -> dict[str, Any]:
        path = os.path.join(self.folder, place) if place.endswith(".py") else None
        imports.add_folder(os.path.abspath(os.path.dirname(path) if path else self.folder))
        try:
            return runpy.run_path(path) if path else vars(importlib.import_module(place))
        except (Exception, SystemExit) as error:
            raise Error(f"cannot load {place}: {type(error).__name__}: {error}") from None
