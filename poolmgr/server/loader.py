"""Loading an application, and finding the services that its entry offers."""

import gc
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
from poolmgr.server.api import registry

Handler = Callable[..., Any]


class StartupError(Exception):
    """The program loaded, but does not fit its entry."""


def load(launch: ProcessSpec) -> dict[str, Handler]:
    # A symlink is followed once, so that a late import cannot come from the next release.
    os.chdir(launch.directory)
    registry.loading = True
    imports.add_folder(os.path.realpath(launch.appdir))
    sys.argv = [launch.program, *launch.args]
    importlib.invalidate_caches()
    if launch.kind is Kind.MODULE:
        module = _import(launch.program)
    else:
        module = _run_file(Path(launch.program), script=launch.kind is Kind.SCRIPT)
    return offered(launch, module)


def _import(name: str) -> ModuleType:
    """The batch servers import much and leave little garbage. An application's collector is left alone."""
    if not name.startswith("poolmgr."):
        return importlib.import_module(name)
    gc.disable()
    try:
        return importlib.import_module(name)
    finally:
        gc.freeze()
        gc.enable()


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
        # From source: cached bytecode misses an edit that keeps the file's size and second.
        exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
    except SystemExit as stop:
        if not script or stop.code not in (None, 0):
            raise
    return module


def offered(launch: ProcessSpec, module: ModuleType | None) -> dict[str, Handler]:
    marked: dict[str, Handler] = {}
    for name, function in registry.services:
        if _place(marked.setdefault(name, function)) != _place(function):
            raise StartupError(
                f"two functions are marked as {name}: {_place(marked[name])} and {_place(function)}"
            )
    registry.routines |= marked
    found = dict(marked) if launch.offer_all else {}
    for name, target in launch.offers:
        handler = registry.routines.get(target) or getattr(module, target, None)
        if not callable(handler):
            raise StartupError(
                f"CLOPT's -s names {target}, but {launch.program} has no such service or function; "
                f"its services are {', '.join(sorted(marked)) or 'none'}"
            )
        found[name] = registry.routines[target] = handler
    return found


def _place(function: Handler) -> str:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return f"{code.co_filename}:{code.co_firstlineno}" if code else repr(function)
