"""A batch file and its database, as a program or a command opens them."""

import contextlib
import os
from collections.abc import Iterator

from poolmgr.batch.definitions import file
from poolmgr.batch.definitions.model import Definitions
from poolmgr.batch.monitor import Monitor
from poolmgr.batch.store.database import Database
from poolmgr.errors import Error


class Office:
    def __init__(self, path: str) -> None:
        self._path = os.path.abspath(path)
        self._edition = self._look()
        self._definitions = file.read(path)
        self.database = Database(self._definitions.places.database, check=True)

    @property
    def definitions(self) -> Definitions:
        """The last good ones: an edit with a mistake must not stop a running program."""
        if (edition := self._look()) != self._edition:
            with contextlib.suppress(Error):
                self._definitions = file.read(self._path)
            self._edition = edition
        return self._definitions

    @contextlib.contextmanager
    def monitor(self) -> Iterator[Monitor]:
        with self.database.reading() as transaction:
            yield Monitor(transaction, self.definitions)

    def close(self) -> None:
        self.database.close()

    def _look(self) -> object:
        try:
            found = os.stat(self._path)
        except OSError:
            return None
        return found.st_ino, found.st_size, found.st_ctime_ns
