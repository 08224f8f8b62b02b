"""Finds an application's source files, and prepares the saved ones for a restart."""

import contextlib
import glob
import os
import subprocess
import traceback
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

from poolmgr.config.environment import expand
from poolmgr.config.settings import Kind, Settings
from poolmgr.errors import Refused


def source_folders(settings: Settings | None) -> Iterator[str]:
    for entry in settings.entries if settings else ():
        spec = entry.launch
        yield spec.appdir
        if spec.kind in (Kind.FILE, Kind.SCRIPT):
            yield os.path.dirname(spec.program)
        search_path = expand(os.environ, spec.environment).get("PYTHONPATH", "")
        yield from (os.path.join(spec.directory, it) for it in search_path.split(os.pathsep) if it)


def remove_bytecode(sources: Iterable[str]) -> None:
    """Remove the files' cached bytecode, which Python trusts after an edit that keeps the size and second."""
    for source in map(Path, sources):
        for cached in (source.parent / "__pycache__").glob(f"{glob.escape(source.stem)}.*.pyc"):
            with contextlib.suppress(OSError):
                cached.unlink()


def check_syntax(sources: Iterable[str], other_pythons: set[str]) -> None:
    """Raise Refused for a file that no interpreter compiles. A server's start would miss a late import."""
    for path in sorted(sources):
        try:
            with contextlib.suppress(OSError), warnings.catch_warnings(action="ignore"):
                compile(Path(path).read_bytes(), path, "exec", dont_inherit=True)
        except (SyntaxError, ValueError) as error:
            if any(_compiles(python, path) for python in other_pythons):
                continue
            detail = "".join(traceback.format_exception_only(error))
            raise Refused(f"not restarted: {os.path.relpath(path)} has a syntax error", detail) from None


def _compiles(python: str, path: str) -> bool:
    check = "import sys; compile(open(sys.argv[1], 'rb').read(), '', 'exec')"
    with contextlib.suppress(OSError):
        return subprocess.run([python, "-IS", "-c", check, path], capture_output=True).returncode == 0
    return False
