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
    """While the batch file has a mistake, its last good version is used instead."""

    def __init__(self, path: str) -> None:
        self.storage, _ = last_good.storage_to_use(path)
        self.database = Database(self.storage.database, check=True)
        self.has_been_good = False  # The file has had no mistake at some time since it was opened.
        self._detector = ChangeDetector(self.storage.file)
        self._locks: dict[int, threading.Lock] = {}  # Each pid has one, since a fork may copy a held lock.
        self._definitions: Definitions | None = None
        self._mistake: Error | None = None

    @property
    def definitions(self) -> Definitions:
        """The file's definitions. This raises the file's mistake if it has no good version."""
        self._refresh()
        if self._definitions is None:
            raise Error(str(self._mistake))
        return self._definitions

    def definitions_to_submit(self) -> Definitions:
        """Refuse a file that has had a mistake since it was opened: the user expects the edit to apply."""
        definitions = self.definitions
        if not self.has_been_good:
            raise Error(str(self._mistake))
        return definitions

    def warning(self) -> str | None:
        """Return a warning for the user if the file's last good version is in use."""
        self._refresh()
        if self._mistake and self._definitions:
            return last_good.notice(self.storage.file, self._mistake)
        return None

    @contextlib.contextmanager
    def monitor(self, *, lock: bool = False) -> Iterator[Monitor]:
        self._refresh()
        begin = self.database.locked_transaction if lock else self.database.reading
        with begin() as transaction:
            yield Monitor(transaction, self._definitions or Definitions(self.storage))

    def close(self) -> None:
        self.database.close()

    def _refresh(self) -> None:
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            if self._detector.changed():
                try:
                    self._definitions = last_good.read(self.storage.file)
                    self._mistake, self.has_been_good = None, True
                except Error as mistake:
                    self._mistake = mistake
                    self._definitions = self._definitions or last_good.read_copy(self.storage.file)
