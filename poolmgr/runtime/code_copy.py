"""A domain's copy of poolmgr's source, in a memory file.

Every watchdog, supervisor and template imports poolmgr from the copy, and servers inherit that. So
installing another version changes nothing in a running domain, whatever crashes or starts afterwards.

The file holds the text of `code_importer`, a zero byte, each source file, an index, and the index's offset.
"""

import hashlib
import marshal
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import ubb
from poolmgr import version
from poolmgr.runtime import code_importer, linux

_FOLDERS = {"poolmgr": str(Path(__file__).parents[2]), "ubb": os.path.dirname(ubb.__path__[0])}
_MAX_IMPORTER = 2**14
_MARSHAL_VERSION = 4  # every supported Python reads it, and an entry with PYTHON may run any of them


@dataclass(frozen=True)
class Code:
    """Describes one version of poolmgr's source."""

    version: str
    digest: str  # differs whenever the version or any source does
    migrations: tuple[str, ...]  # the files that migrate a database


def create() -> tuple[int, Code]:
    """Copy the installed source. Return the copy, as a read-only file that is empty if it cannot fit."""
    data = bytearray(Path(code_importer.__file__).read_bytes() + b"\0")
    index = {}
    for file, path in _source_files():
        stamp = code_importer.stamp(path)
        with open(path, "rb", buffering=0) as stream:
            source = stream.read()
        index[file] = len(data), len(source), stamp
        data += source
    installed, migrations = version.installed(), tuple(it for it in index if "/migrations/versions/" in it)
    code = Code(installed, hashlib.sha256(installed.encode() + data).hexdigest()[:16], migrations)
    data += marshal.dumps((_FOLDERS, index), _MARSHAL_VERSION) + len(data).to_bytes(code_importer.TRAILER)
    with open(linux.memory_file("poolmgr-code"), "wb") as copy:
        if len(data) <= linux.file_size_limit():
            copy.write(data)
        os.fchmod(copy.fileno(), 0o400)  # a server with another USER must not be able to change it
        return os.open(linux.descriptor_path(os.getpid(), copy.fileno()), os.O_RDONLY), code


def is_empty(fd: int) -> bool:
    return os.fstat(fd).st_size == 0


def command(fd: int | None, module: str, *arguments: str, python: str | None = None) -> list[str]:
    """Return the command line that runs a module's `main` from a copy, or with None from the installed files.

    The process must inherit `fd`.
    """
    run = f"import os; exec(os.pread({fd}, {_MAX_IMPORTER}, 0).partition(bytes(1))[0])"
    start = ["-m", "poolmgr.runtime.start"] if fd is None or is_empty(fd) else ["-c", run, str(fd)]
    return [python or sys.executable, "-P", *start, module, *arguments]


def _source_files() -> Iterator[tuple[str, str]]:
    """Yield each source file's name, such as `poolmgr/errors.py`, and its path."""
    for package, parent in _FOLDERS.items():
        for folder, folders, names in os.walk(f"{parent}/{package}"):
            folders[:] = sorted(set(folders) - {"__pycache__"})
            paths = (f"{folder}/{name}" for name in sorted(names) if name.endswith(".py"))
            yield from ((path.removeprefix(f"{parent}/"), path) for path in paths if os.path.isfile(path))
