"""Keeps an application's modules from shadowing the libraries that poolmgr imports.

An application's folder comes first on `sys.path`, so its `secrets.py` would replace the standard library's
for the whole process. Where a folder has such a module, libraries get the library under that name, and the
application's code gets its own module, which is loaded under another name. Where no name clashes, the
import system is left untouched.
"""

import builtins
import contextlib
import gc
import importlib
import importlib.util
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

# What poolmgr imports, directly or not, besides the standard library.
_DEPENDENCIES = frozenset(
    {
        *("alembic", "annotated_types", "anyio", "blinker", "certifi", "cheroot", "click", "cronsim"),
        *("flask", "greenlet", "h11", "httpcore", "httpx", "idna", "itsdangerous", "jaraco", "jinja2"),
        *("mako", "markupsafe", "matplotlib", "more_itertools", "msgpack", "poolmgr", "prometheus_client"),
        *("psutil", "psycopg", "pydantic", "setproctitle", "sqlalchemy", "tzdata", "ubb", "werkzeug"),
        *("markdown_it", "mdurl", "pygments", "rich", "structlog", "watchfiles", "yaml", "zmq"),
    }
)
_LIBRARIES = _DEPENDENCIES | sys.stdlib_module_names
_PREFIX = "_app_"

_folders: set[str] = set()
_clashes: set[str] = set()
_app_files: dict[str, str] = {}  # the file that each clashing name means in the application's code
_import, _import_module = builtins.__import__, importlib.import_module


def protect() -> None:
    """Treat PYTHONPATH, and the folder that Python puts before it, as the application's."""
    paths = os.environ["PYTHONPATH"].split(os.pathsep) if os.environ.get("PYTHONPATH") else []
    for folder in reversed(paths if sys.flags.safe_path else [sys.path[0], *paths]):
        _register(os.path.abspath(folder))


def add_folder(folder: str) -> None:
    """Put a folder of the application first on `sys.path`."""
    sys.path.insert(0, folder)
    _register(os.path.abspath(folder))


def own_name(name: str) -> str:
    """Return the name under which the application's module `name` is loaded."""
    return _PREFIX + name if name in _LIBRARIES and name not in sys.modules else name


def import_own(name: str) -> ModuleType:
    """Import a module of poolmgr. They make little garbage, and load a third faster without the collector."""
    gc.disable()
    try:
        return importlib.import_module(name)
    finally:
        gc.freeze()
        gc.enable()


def _register(folder: str) -> None:
    _folders.add(folder)
    try:
        names = {entry.removesuffix(".py") for entry in os.listdir(folder)} & _LIBRARIES
    except OSError:
        return
    for name in names:
        spec = PathFinder.find_spec(name, [folder])
        if spec is None or spec.origin is None or _find_library(name) is None:
            continue
        if name in _DEPENDENCIES and spec.submodule_search_locations:
            continue  # a package of that name is the application's own copy of the library
        if not _clashes:
            sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder())
            vars(builtins)["__import__"] = _import_for_caller
            vars(importlib)["import_module"] = _import_module_for_caller
        _clashes.add(name)
        if name not in sys.modules:  # as in any Python program, a module that is loaded already wins
            _app_files[name] = spec.origin


def _find_library(name: str) -> ModuleSpec | None:
    return PathFinder.find_spec(name, [entry for entry in sys.path if os.path.abspath(entry) not in _folders])


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if name in _clashes:
            return _find_library(name)
        if name.startswith(_PREFIX) and (file := _app_files.get(name.removeprefix(_PREFIX))):
            return importlib.util.spec_from_file_location(name, file)
        return None


def _resolve(name: str, importer: Mapping[str, Any]) -> str:
    """Return the module that `name` means to the module whose globals are `importer`."""
    top = name.partition(".")[0]
    app_file = _app_files.get(top)
    if app_file is None:
        return name
    package, file = str(importer.get("__name__")).partition(".")[0], str(importer.get("__file__"))
    if package == "pkgutil":  # it resolves the `module:function` names of the application's settings
        return _PREFIX + name
    if os.path.dirname(file) not in _folders and (package in _LIBRARIES or "-packages/" in file):
        return name
    # A plain module neither imports itself nor has submodules, so either means the library.
    if not app_file.endswith("/__init__.py") and (file == app_file or name != top):
        return name
    return _PREFIX + name


def _import_for_caller(
    name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
) -> ModuleType:
    resolved = name if level else _resolve(name, globals or sys._getframe(1).f_globals)
    return _import(resolved, globals, locals, fromlist, level)


def _import_module_for_caller(name: str, package: str | None = None) -> ModuleType:
    return _import_module(_resolve(name, sys._getframe(1).f_globals), package)


@contextlib.contextmanager
def hidden(package: str) -> Iterator[None]:
    """Inside the block, a package that is not loaded yet seems not to be installed."""
    sys.modules.setdefault(package, None)  # type: ignore[arg-type]
    try:
        yield
    finally:
        if sys.modules[package] is None:
            del sys.modules[package]
