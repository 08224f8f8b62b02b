"""Finding the programs of others that the benchmark and the tests run."""

import glob
import os
import shutil
from pathlib import Path

FETCHED = Path(__file__).parents[1] / ".venv/programs/bin"  # by `make test`


class MissingProgram(FileNotFoundError):
    def __init__(self, name: str) -> None:
        super().__init__(f"{name} is not installed, and `make test` has not fetched it")
        self.program = name


def find(name: str) -> str:
    """The program's path. Debian keeps PostgreSQL's server off PATH, and nginx too unless one is root."""
    postgresql = sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True)
    folders = [os.environ.get("PATH", os.defpath), *postgresql, "/usr/sbin", str(FETCHED)]
    if found := shutil.which(name, path=os.pathsep.join(folders)):
        return found
    raise MissingProgram(name)
