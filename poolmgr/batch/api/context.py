"""A batch file and its database, as a program or a command opens them."""

import contextlib
import os
import threading
from collections.abc import Iterator

from poolmgr.batch.definitions.loading import last_good
from poolmgr.batch.definitions.model.definitions import Definitions
from poolmgr.batch.store.database import Database
from poolmgr.batch.views.monitor import Monitor
from poolmgr.config.files import ChangeDetector
from poolmgr.errors import Error


class BatchContext:
    """While the file has a mistake, the last good file stands in for it."""

    def __init__(self, path: str) -> None:
        self.places, _ = last_good.storage_to_use(path)
        self.database = Database(self.places.database, check=True)
        self.has_been_good = False  # the file was good at some time since this was opened
        self._detector = ChangeDetector(self.places.file)
        self._locks: dict[int, threading.Lock] = {}  # by pid, since a lock may be held at a fork
        self._definitions: Definitions | None = None
        self._mistake: Error | None = None

    @property
    def definitions(self) -> Definitions:
        """Raises the file's mistake if there is no good file to use."""
        self._refresh()
        if self._definitions is None:
            raise Error(str(self._mistake))
        return self._definitions

    def definitions_to_submit(self) -> Definitions:
        """Whoever edits the file and then submits means the edit, so a new command refuses a mistake."""
        definitions = self.definitions
        if not self.has_been_good:
            raise Error(str(self._mistake))
        return definitions

    def warning(self) -> str | None:
        """What to tell the user, if the last good file is in use."""
        self._refresh()
        return (
            last_good.notice(self.places.file, self._mistake) if self._mistake and self._definitions else None
        )

    @contextlib.contextmanager
    def monitor(self, *, locked_transaction: bool = False) -> Iterator[Monitor]:
        self._refresh()
        with (
            self.database.locked_transaction if locked_transaction else self.database.reading
        )() as transaction:
            yield Monitor(transaction, self._definitions or Definitions(self.places))

    def close(self) -> None:
        self.database.close()

    def _refresh(self) -> None:
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            if self._detector.changed():
                try:
                    self._definitions = last_good.read(self.places.file)
                    self._mistake, self.has_been_good = None, True
                except Error as mistake:
                    self._mistake = mistake
                    self._definitions = self._definitions or last_good.read_copy(self.places.file)
