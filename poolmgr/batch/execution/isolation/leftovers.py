"""What a run can leave in its runner besides settings: processes, threads, descriptors and privileges."""

import os
import re
import signal
import sys
import threading
import time
from collections.abc import Collection, Iterable
from typing import Any

_PRIVILEGES = re.compile(rb"\n(?:Uid|Gid|Groups|Cap\w+|NoNewPrivs|Seccomp):.*")
_IGNORED = re.compile(rb"\nSigIgn:\s*(\w+)")
_VALID_SIGNALS = sum(1 << number - 1 for number in signal.valid_signals())


def idle_process_pools(started: Iterable[Any]) -> tuple[set[threading.Thread], set[int]]:
    """Return the threads and the pids of each idle ProcessPoolExecutor whose manager is among `started`.

    A pool starts these at its first use, not at the import that made it. Python has no public view of them.
    """
    own_threads, pids = set(), set()
    for thread in started:
        if type(thread).__name__ == "_ExecutorManagerThread" and not thread.pending_work_items:
            pool = thread.executor_reference()
            if pool is not None and not vars(pool)["_shutdown_thread"]:
                own_threads |= {thread, vars(thread.call_queue)["_thread"]}
                pids |= set(thread.processes)
                for name, pid in (("forkserver", "_forkserver_pid"), ("resource_tracker", "_pid")):
                    helper = getattr(sys.modules.get(f"multiprocessing.{name}"), f"_{name}", None)
                    pids.add(getattr(helper, pid, 0))
    return own_threads, pids


def threads() -> set[threading.Thread]:
    """Return the threads that Python code has started, other than poolmgr's own."""
    return {it for it in threading.enumerate() if not it.name.startswith(("poolmgr-", "Dummy-"))}


def still_working(started: Collection[threading.Thread], wait: float) -> list[threading.Thread]:
    """Return the threads still at work after `wait` seconds. An idle ThreadPoolExecutor does not count."""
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
    """Return the device and the inode of each descriptor that is open."""
    found = {}
    for fd in descriptors:
        try:
            stat = os.fstat(fd)
        except OSError:
            continue
        found[fd] = stat.st_dev, stat.st_ino
    return found


def kernel_status() -> tuple[object, int]:
    """Return the process's privileges and root folder, and the mask of the signals that it ignores."""
    with open("/proc/self/status", "rb", buffering=0) as file:
        status = file.read(2**16)
    ignored = _IGNORED.search(status)
    privileges = _PRIVILEGES.findall(status), os.stat("/")[1:3], os.getpgrp(), os.sched_getscheduler(0)
    return privileges, int(ignored[1], 16) & _VALID_SIGNALS if ignored else 0
