"""Batch processes for the tests. Each notes its start in the file `journal`."""

import ctypes
import fcntl
import os
import subprocess
import sys
import time
from pathlib import Path


def note(kind, word):
    with open("journal", "a") as journal:
        journal.write(f"{kind} {word}\n")


def until(path):
    limit = time.monotonic() + 120
    while not os.path.exists(path) and time.monotonic() < limit:
        time.sleep(0.01)


def quick(run):
    note("ran", run.instance)


def gated(run):
    print("waiting")
    run.progress("at the gate")
    quick(run)
    until(f"gate-{run.instance}")
    print("through")


def parent(run):
    for detached in (False, True):
        note(f"child-of-{run.instance}", subprocess.Popen(["sleep", "120"], start_new_session=detached).pid)
    gated(run)


def talk(run):
    print("to stdout", run.params)
    print("to stderr", file=sys.stderr)
    subprocess.run(["echo", "from a child"], check=True)
    if verb := run.params.get("verb"):
        getattr(run, verb)("two rows were skipped")


def flaky(run):
    quick(run)
    if run.attempt < 2:
        raise ValueError("not yet")


def fork(run):
    if os.fork() == 0:
        sys.exit(0)
    raise ValueError(f"the child exited with {os.wait()[1]}")


def chatty(run):
    quick(run)
    until("speak")
    run.progress("spoken")
    until(f"gate-{run.instance}")


def lazy(run):
    yield


def hog(run):
    quick(run)
    ctypes.PyDLL(None).usleep(int(float(run.params["seconds"]) * 1e6))  # which keeps the GIL


def counted(run):
    """Takes one of so many slots of each kind, by locks that end with the process."""
    quick(run)
    held = []
    with Path("mutex").open("a") as mutex:
        fcntl.flock(mutex, fcntl.LOCK_EX)
        for kind, limit in (run.params | {run.server: run.params["server"]}).items():
            if kind != "server":
                held.append(_slot(kind, int(limit)))
    time.sleep(0.002)
    with Path("mutex").open("a") as mutex:
        fcntl.flock(mutex, fcntl.LOCK_EX)
        for slot in held:
            os.close(slot)


def _slot(kind, limit):
    for number in range(100):
        slot = os.open(f"slot-{kind}-{number}", os.O_RDONLY | os.O_CREAT)
        try:
            fcntl.flock(slot, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(slot)
        else:
            if number >= limit - 1:
                note("full" if number < limit else "exceeded", kind)
            return slot
    raise OverflowError(kind)


def raise_salaries(run):
    """All its partitions compete for the same rows."""
    quick(run)
    claimed = run.db.claim("staff", limit=1000)
    while len(Path("journal").read_text().split("\n")) <= run.partitions:
        time.sleep(0.01)
    while claimed:
        run.db.execute("DELETE FROM %Table(SAL_TAO)")
        run.db.execute(
            "INSERT INTO %Table(SAL_TAO) SELECT %ProcessInstance, id, 1 FROM staff "
            "WHERE process_instance = %ProcessInstance AND unit <> 'done'"
        )
        run.db.execute(
            "UPDATE staff SET salary = salary + t.sal, unit = 'done' "
            "FROM %Table(SAL_TAO) t WHERE t.id = staff.id"
        )
        run.db.commit()
        claimed = run.db.claim("staff", limit=5000)


def report(run):
    with (run.folder / "report.bin").open("wb") as file:
        for _ in range(int(run.params["megabytes"])):
            file.write(os.urandom(2**10) * 2**10)


def backlog(run):
    return int(Path(run.params["file"]).read_text())


def tick(daemon):
    note(daemon.name, os.getpid())
    daemon.log(f"hello from {daemon.server}")


def stumble(daemon):
    if os.path.exists("hang"):
        os.unlink("hang")
        time.sleep(120)
    raise ValueError(daemon.params["why"])
