"""A batch file and its database, as a program or a command opens them."""

import contextlib
import os
from collections.abc import Iterator

from poolmgr.batch.definitions import file
from poolmgr.batch.definitions.model import Definitions
from poolmgr.batch.definitions.places import read_places
from poolmgr.batch.monitor import Monitor
from poolmgr.batch.store.database import Database
from poolmgr.errors import Error


class Office:
    """A mistake in the file stops only what needs the definitions, and only if it never had good ones."""

    def __init__(self, path: str) -> None:
        self.places = read_places(path)
        self.database = Database(self.places.database, check=True)
        self._edition: object = None
        self._definitions: Definitions | None = None

    @property
    def definitions(self) -> Definitions:
        edition = self._look()
        if self._definitions is None:
            self._definitions = file.read(self.places.file)
        elif edition != self._edition:
            with contextlib.suppress(Error):
                self._definitions = file.read(self.places.file)
        self._edition = edition
        return self._definitions

    @contextlib.contextmanager
    def monitor(self, *, deciding: bool = False) -> Iterator[Monitor]:
        try:
            definitions = self.definitions
        except Error:
            definitions = Definitions(self.places)
        with (self.database.deciding if deciding else self.database.reading)() as transaction:
            yield Monitor(transaction, definitions)

    def close(self) -> None:
        self.database.close()

    def _look(self) -> object:
        try:
            found = os.stat(self.places.file)
        except OSError:
            return None
        return found.st_ino, found.st_size, found.st_ctime_ns
