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
from poolmgr.batch.definitions.model.agents import DaemonProgram, FileWatch
from poolmgr.batch.definitions.model.definitions import Definitions
from poolmgr.batch.store import submitting
from poolmgr.batch.store.database import Database
from poolmgr.batch.store.records import Records
from poolmgr.batch.store.schema import arrivals
from poolmgr.errors import Error


def scan(program: DaemonProgram, server: str, definitions: Definitions, database: Database) -> None:
    """Submit each new file once, in the transaction that records it. A rewritten file counts as new."""
    watch, own = program.watch, {"program": program.name, "server": server}
    assert watch
    files = _list_files(watch, os.path.dirname(definitions.storage.file))
    with database.reading() as transaction:
        known = set(transaction.execute(select(arrivals.c.fingerprint).filter_by(**own)).scalars())
    for fingerprint, (path, complete) in files.items():
        if complete and fingerprint not in known:
            with database.locked_transaction() as transaction:
                seen = select(arrivals).filter_by(program=program.name, fingerprint=fingerprint)
                if not transaction.execute(seen).first():  # Another host's daemon may see the same folder.
                    task, params = definitions.tasks[watch.submit], program.params | {"file": path}
                    records, agent = Records(transaction), task.server or server
                    number = submitting.submit(records, task, params, watch.user, server=agent)
                    log.add(transaction, server, program.name, f"submitted {task.name} ({number}) for {path}")
                transaction.execute(insert(arrivals), own | {"fingerprint": fingerprint})
    if files:  # An empty folder may be a disk that is not mounted.
        for fingerprint in known - files.keys():
            with database.locked_transaction() as transaction:
                transaction.execute(delete(arrivals).filter_by(**own, fingerprint=fingerprint))


def _list_files(watch: FileWatch, folder: str) -> dict[str, tuple[str, bool]]:
    """Map each file's fingerprint to its path and whether it is complete. The oldest is first."""
    pattern, found = os.path.expanduser(watch.pattern), []
    fixed = os.path.dirname(pattern)
    while glob.escape(fixed) != fixed:
        fixed = os.path.dirname(fixed)
    try:
        os.scandir(os.path.join(folder, fixed)).close()
    except OSError as error:  # A missing folder's files must not be forgotten, and then submitted again.
        raise Error(f"cannot read {error.filename}: {error.strerror}") from None
    for name in glob.iglob(pattern, root_dir=folder):
        path = os.path.join(folder, name)
        marked = _marker_time(path + watch.marker) if watch.marker else None  # The file may yet grow.
        with contextlib.suppress(OSError):
            info = os.stat(path)
            if stat.S_ISREG(info.st_mode) and not (watch.marker and path.endswith(watch.marker)):
                # This uses ctime, since a copy may be given an old mtime.
                settled = time.time() - info.st_ctime >= watch.settle
                complete = settled if marked is None else marked >= info.st_mtime_ns
                version = os.fsencode(f"{path} {info.st_size} {info.st_mtime_ns}")
                found.append((info.st_mtime_ns, path, hashlib.sha256(version).hexdigest(), complete))
    return {fingerprint: (path, complete) for _, path, fingerprint, complete in sorted(found)}


def _marker_time(marker: str) -> float:
    """Return when a marker was made. A marker that is older than its file is from an earlier arrival."""
    try:
        return os.stat(marker).st_ctime_ns
    except OSError:
        return -math.inf
