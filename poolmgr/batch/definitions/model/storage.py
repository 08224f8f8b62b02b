"""Where the databases and the output are. This is all that a runner needs of the batch file."""

import os
from dataclasses import dataclass, field


@dataclass(frozen=True)
class StorageConfig:
    """Every path here is absolute."""

    file: str
    database: str = field(repr=False)  # sqlite:////PATH or postgresql://..., which may hold a password
    output: str
    application: str = field(default="", repr=False)  # the database of the processes themselves, if any


def read_places(path: str | os.PathLike[str]) -> StorageConfig:
    from poolmgr.batch.definitions.loading.storage import read_storage

    return read_storage(path)
