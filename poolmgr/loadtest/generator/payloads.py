"""The sources of request payloads. Only `bench` opens one, so `simulate` runs none of the user's code."""

import importlib
import inspect
import os
import runpy
from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Any

from poolmgr.errors import Error
from poolmgr.loadtest.loads.inputs import BadInput, json_lines
from poolmgr.runtime import imports
from poolmgr.wire.codec import encode
from ubb.diagnostics import brief, suggest

# A factory returns a payload. It is given the request's number within its service, which starts at 0.
PayloadFactory = Callable[[int, Random], Any]

_MAX_FILE_SIZE = 100 * 2**20


@dataclass(frozen=True)
class Fixed:
    """The same payload for every request."""

    data: Any

    def open(self) -> PayloadFactory:
        try:
            encode(self.data)
        except TypeError as error:
            raise Error(str(error)) from None
        return lambda number, random: self.data


@dataclass(frozen=True)
class Lines:
    """The values of a JSON-lines file. They are used in order, and then again from the top."""

    path: str

    def open(self) -> PayloadFactory:
        if os.path.isfile(self.path) and os.path.getsize(self.path) > _MAX_FILE_SIZE:
            raise BadInput(self.path, None, "the file is larger than 100 MB; use part of it, or a function")
        values = []
        for line, value in json_lines(self.path, _MAX_FILE_SIZE):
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
    """The results of the user's function, named as `FILE.py:NAME` or `MODULE:NAME` relative to `folder`."""

    text: str
    folder: str = "."

    def __post_init__(self) -> None:
        module, _, name = self.text.rpartition(":")
        if not module or not name.isidentifier():
            raise ValueError(f"{brief(self.text)} is not FILE.py:FUNCTION or MODULE:FUNCTION")

    def open(self) -> PayloadFactory:
        module, _, name = self.text.rpartition(":")
        names = self._load_globals(module)
        function = names.get(name)
        if not callable(function):
            known = [key for key, value in names.items() if callable(value)]
            raise Error(f"{module} has no function {name}; {suggest(name, known, 'define it')}")
        try:
            arity = min(2, len(inspect.signature(function).parameters))
        except ValueError:
            arity = 0

        def make(number: int, random: Random) -> Any:
            try:
                return function(*(number, random)[:arity])
            except (Exception, SystemExit) as error:
                raise Error(f"{self.text} raised {error!r} for request {number}") from None

        return make

    def _load_globals(self, module: str) -> dict[str, Any]:
        path = os.path.join(self.folder, module) if module.endswith(".py") else None
        imports.add_folder(os.path.abspath(os.path.dirname(path) if path else self.folder))
        try:
            return runpy.run_path(path) if path else vars(importlib.import_module(module))
        except (Exception, SystemExit) as error:
            raise Error(f"cannot load {module}: {type(error).__name__}: {error}") from None


Source = Fixed | Lines | Function
