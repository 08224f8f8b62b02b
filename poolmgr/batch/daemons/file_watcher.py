"""The daemon program that submits a process for each file that has arrived complete."""

import contextlib
import glob
import hashlib
import math
import os
import stat
import time

from sqlalchemy import delete, insert, select

from poolmgr.batch.daemons import log
from poolmgr.batch.definitions.model.daemons import DaemonProgram, FileWatch
from poolmgr.batch.definitions.model.definitions import Definitions
from poolmgr.batch.store import submitting
from poolmgr.batch.store.database import Database
from poolmgr.batch.store.records import Records
from poolmgr.batch.store.schema import arrivals
from poolmgr.errors import Error


def look(
    program: DaemonProgram, watch: FileWatch, server: str, definitions: Definitions, database: Database
) -> None:
    """A file is submitted once, in the transaction that notes it. It is new again if it is rewritten."""
    folder = os.path.dirname(definitions.storage.file)
    files = _present(watch, folder)
    own = {"program": program.name, "server": server}
    with database.reading() as transaction:
        known = set(transaction.execute(select(arrivals.c.fingerprint).filter_by(**own)).scalars())
    for fingerprint, (path, complete) in files.items():
        if complete and fingerprint not in known:
            with database.locked_transaction() as transaction:
                # Another host's daemon may see the same folder.
                if not transaction.execute(
                    select(arrivals).filter_by(program=program.name, fingerprint=fingerprint)
                ).first():
                    task, params = definitions.tasks[watch.submit], program.params | {"file": path}
                    instance = submitting.submit(
                        Records(transaction), task, params, watch.user, server=task.server or server
                    )
                    log.add(
                        transaction, server, program.name, f"submitted {task.name} ({instance}) for {path}"
                    )
                transaction.execute(insert(arrivals), own | {"fingerprint": fingerprint})
    for fingerprint in (
        known - files.keys() if files else ()
    ):  # an empty folder may be a disk that is not mounted
        with database.locked_transaction() as transaction:
            transaction.execute(delete(arrivals).filter_by(**own, fingerprint=fingerprint))


def _present(watch: FileWatch, folder: str) -> dict[str, tuple[str, bool]]:
    """By fingerprint, each file's path and whether it is complete. The oldest is first."""
    pattern, found = os.path.expanduser(watch.pattern), []
    fixed = os.path.dirname(pattern)
    while glob.escape(fixed) != fixed:
        fixed = os.path.dirname(fixed)
    try:
        os.scandir(os.path.join(folder, fixed)).close()
    except OSError as error:  # or else its files would be forgotten, and submitted again when it is back
        raise Error(f"cannot read {error.filename}: {error.strerror}") from None
    for name in glob.iglob(pattern, root_dir=folder):
        path = os.path.join(folder, name)
        marked = _marked(path + watch.marker) if watch.marker else None  # first, since the file may yet grow
        with contextlib.suppress(OSError):
            facts = os.stat(path)
            if stat.S_ISREG(facts.st_mode) and not (watch.marker and path.endswith(watch.marker)):
                # By ctime, since a copy may be given an old mtime.
                settled = time.time() - facts.st_ctime >= watch.settle
                complete = settled if marked is None else marked >= facts.st_mtime_ns
                fingerprint = hashlib.sha256(
                    os.fsencode(f"{path} {facts.st_size} {facts.st_mtime_ns}")
                ).hexdigest()
                found.append((facts.st_mtime_ns, path, fingerprint, complete))
    return {fingerprint: (path, complete) for _, path, fingerprint, complete in sorted(found)}


def _marked(marker: str) -> float:
    """When. One that is older than its file is left from an earlier arrival."""
    try:
        return os.stat(marker).st_ctime_ns
    except OSError:
        return -math.inf
