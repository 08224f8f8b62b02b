"""What a run can leave in its runner besides settings: processes, threads, descriptors and privileges."""

import contextlib
import os
import re
import signal
import sys
import threading
import time
from collections.abc import Collection, Iterable

import psutil

_KILL_WAIT = 5.0
_PRIVILEGES = re.compile(rb"\n(?:Uid|Gid|Groups|Cap\w+|NoNewPrivs|Seccomp):.*")
_IGNORED = re.compile(rb"\nSigIgn:\s*(\w+)")
_VALID_SIGNALS = sum(1 << number - 1 for number in signal.valid_signals())


def children() -> set[psutil.Process]:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:  # this is far quicker than a look at every process
        return set()
    return set(psutil.Process().children())


def kill_children(spared: set[psutil.Process]) -> bool:
    """True if any was still running. The caller adopts orphans, so this reaches all their descendants."""
    found, until = False, time.monotonic() + _KILL_WAIT
    while (left := children() - spared) and time.monotonic() < until:
        for child in left:
            with contextlib.suppress(psutil.Error):
                found |= child.status() != psutil.STATUS_ZOMBIE
                child.kill()
        psutil.wait_procs(left, 0.1)
    return found


def threads() -> set[threading.Thread]:
    """Those that Python code has started, other than poolmgr's own."""
    return {it for it in threading.enumerate() if not it.name.startswith(("poolmgr-", "Dummy-"))}


def still_working(started: Collection[threading.Thread], wait: float) -> list[threading.Thread]:
    """Those that have not ended in so many seconds. An idle worker of a ThreadPoolExecutor may stay."""
    until = time.monotonic() + wait
    while (left := [it for it in started if _is_working(it)]) and time.monotonic() < until:
        time.sleep(0.002)
    return left


def _is_working(thread: threading.Thread) -> bool:
    frame = sys._current_frames().get(thread.ident or 0)
    place = frame and (frame.f_globals.get("__name__"), frame.f_code.co_name)
    return thread.is_alive() and place != ("concurrent.futures.thread", "_worker")


def open_descriptors() -> dict[int, tuple[int, int]]:
    return files_of(map(int, os.listdir("/proc/self/fd")))


def files_of(descriptors: Iterable[int]) -> dict[int, tuple[int, int]]:
    """The device and the inode of each that is open."""
    found = {}
    for fd in descriptors:
        try:
            facts = os.fstat(fd)
        except OSError:
            continue
        found[fd] = facts.st_dev, facts.st_ino
    return found


def kernel_view() -> tuple[object, int]:
    """The process's privileges and root folder, and the mask of the signals that it ignores."""
    with open("/proc/self/status", "rb", buffering=0) as file:
        status = file.read(2**16)
    ignored = _IGNORED.search(status)
    privileges = _PRIVILEGES.findall(status), os.stat("/")[1:3], os.getpgrp(), os.sched_getscheduler(0)
    return privileges, int(ignored[1], 16) & _VALID_SIGNALS if ignored else 0
