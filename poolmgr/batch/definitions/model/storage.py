"""Where the databases and the output are. This is all that a runner needs of the batch file."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class StorageConfig:
    """Every path here is absolute."""

    file: str
    database: str = field(repr=False)  # sqlite:////PATH or postgresql://..., which may hold a password
    output: str
    application: str = field(default="", repr=False)  # the database of the processes themselves, if any
