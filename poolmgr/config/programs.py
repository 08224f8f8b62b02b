"""Finds the program that an entry runs, without importing the application's code."""

import importlib.machinery
import importlib.util
import os
import shutil
import sys
import sysconfig
from collections.abc import Callable, Sequence
from typing import NamedTuple

from poolmgr.config.settings import Kind


class Program(NamedTuple):
    kind: Kind
    program: str


def assume(name: str, appdir: str) -> Program:
    """Guess what a name means, without looking at this host."""
    if name.endswith(".py"):
        return Program(Kind.SCRIPT, os.path.abspath(os.path.join(appdir, name)))
    if "." in name and _is_dotted(name):
        return Program(Kind.MODULE, name)
    return Program(Kind.FILE, os.path.abspath(os.path.join(appdir, name + ".py")))


def find(name: str, folders: Sequence[str], is_importable: Callable[[], bool]) -> Program | None:
    """Look for a program in the folders of APPDIR, and then among modules and executables."""
    kind, filename = (Kind.SCRIPT, name) if name.endswith(".py") else (Kind.FILE, name + ".py")
    for folder in folders:
        if os.path.isfile(path := os.path.join(folder, filename)):
            return Program(kind, os.path.abspath(path))
    if kind is Kind.SCRIPT:
        return None
    if is_importable():
        return Program(Kind.MODULE, name)
    executable = find_executable(name, folders)
    return Program(Kind.EXECUTABLE, executable) if executable else None


def search_path(path: str | None) -> str:
    """Return this PATH, followed by the folder where the `poolmgr` command is installed."""
    folders = (os.defpath if path is None else path).split(os.pathsep)
    installed = sysconfig.get_path("scripts")
    return os.pathsep.join(folders if installed in folders else [*folders, installed])


def find_executable(name: str, folders: Sequence[str], path: str | None = None) -> str | None:
    """Look in `folders`. Look for a name without a slash on `path` or PATH too, and beside `poolmgr`."""
    for folder in folders:
        if shutil.which(file := os.path.join(folder, name)):
            return os.path.abspath(file)
    found = None if "/" in name else shutil.which(name, path=search_path(path or os.environ.get("PATH")))
    return os.path.abspath(found) if found else None


def _is_dotted(name: str) -> bool:
    return all(part.isidentifier() for part in name.split("."))


def is_module(name: str, *folders: str) -> bool:
    """Return whether a module is in one of the folders, or is installed for this interpreter."""
    top, *rest = name.split(".")
    # A server called `queue` or `test` whose file is missing must not boot the standard library's module.
    if not _is_dotted(name) or top in sys.stdlib_module_names or top in ("test", "__main__"):
        return False
    if any(has_module(folder, [top, *rest]) for folder in folders):
        return True
    try:
        # For a dotted name this would import the parents, so it is only asked about the first part.
        spec = importlib.util.find_spec(top)
    except (ImportError, ValueError):
        return False
    if spec is None or not rest:
        return spec is not None and spec.origin is not None
    return any(has_module(folder, rest) for folder in spec.submodule_search_locations or ())


def has_module(folder: str, parts: list[str]) -> bool:
    stem = os.path.join(folder, *parts)
    return any(
        os.path.isfile(base + suffix)
        for base in (stem, os.path.join(stem, "__init__"))
        for suffix in importlib.machinery.all_suffixes()
    )
