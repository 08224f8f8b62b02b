"""Finds the third-party programs that the benchmarks and the tests run."""

import glob
import os
import shutil
from pathlib import Path

FETCHED = Path(__file__).parents[1] / ".venv/programs/bin"  # `make test` fetches programs to here.


class MissingProgram(FileNotFoundError):
    def __init__(self, name: str) -> None:
        super().__init__(f"{name} is not installed, and `make test` has not fetched it")
        self.program = name


def find(name: str) -> str:
    """Return a program's path. Debian keeps PostgreSQL's server off PATH, and nginx too except for root."""
    postgresql = sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True)
    folders = [os.environ.get("PATH", os.defpath), *postgresql, "/usr/sbin", str(FETCHED)]
    if found := shutil.which(name, path=os.pathsep.join(folders)):
        return found
    raise MissingProgram(name)
