"""Loads an application, and finds the services that its entry offers."""

import importlib
import importlib.util
import inspect
import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from poolmgr.config.settings import Kind, ProcessSpec
from poolmgr.runtime import imports
from poolmgr.runtime.status_page import own_traceback
from poolmgr.server.api import registry

Handler = Callable[..., Any]


class StartupError(Exception):
    """The server cannot start. The message says why, so no traceback is shown."""


def explain(error: BaseException) -> str:
    """Word an error for the operator: as a message if it is a StartupError, and else as a traceback."""
    return f"{error}\n" if isinstance(error, StartupError) else own_traceback(error)


def load(spec: ProcessSpec) -> dict[str, Handler]:
    # A symlink is followed once, so that a late import cannot come from the next release.
    os.chdir(spec.directory)
    registry.loading = True
    imports.add_folder(os.path.realpath(spec.appdir))
    sys.argv = [spec.program, *spec.args]
    if spec.kind is Kind.MODULE:
        is_own = spec.program.startswith("poolmgr.")
        module = imports.import_own(spec.program) if is_own else importlib.import_module(spec.program)
    else:
        module = _run_file(Path(spec.program), script=spec.kind is Kind.SCRIPT)
    return offered_services(spec, module)


def _run_file(path: Path, *, script: bool) -> ModuleType:
    name = "__main__" if script else imports.own_name(path.stem)
    path = path.parent.resolve() / path.name
    module = ModuleType(name)
    module.__file__ = str(path)
    if script:
        sys.modules[name] = module
    else:
        module.__spec__ = importlib.util.spec_from_file_location(name, path)
        sys.modules.setdefault(name, module)  # a server named `json` must not displace the library's
    try:
        # Compile the source, since cached bytecode misses an edit that keeps the file's size and second.
        exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
    except SystemExit as stop:
        if not script or stop.code not in (None, 0):
            raise
    return module


def offered_services(spec: ProcessSpec, module: ModuleType | None) -> dict[str, Handler]:
    registered: dict[str, Handler] = {}
    for name, function in registry.services:
        if _location(registered.setdefault(name, function)) != _location(function):
            raise StartupError(
                f"two functions are marked as {name}: {_location(registered[name])} and {_location(function)}"
            )
    registry.routines |= registered
    found = dict(registered) if spec.offer_all else {}
    for name, target in spec.offers:
        handler = registry.routines.get(target) or getattr(module, target, None)
        if not callable(handler):
            raise StartupError(
                f"CLOPT's -s names {target}, but {spec.program} has no such service or function; "
                f"its services are {', '.join(sorted(registered)) or 'none'}"
            )
        found[name] = registry.routines[target] = handler
    return found


def _location(function: Handler) -> str:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return f"{code.co_filename}:{code.co_firstlineno}" if code else repr(function)
