"""Finds and kills the processes that a server has left behind."""

import contextlib
import os
import time
from collections.abc import Set
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import psutil  # each function imports it when needed, to keep keepers small

_KILL_WAIT = 5.0


def signal_descendants(*numbers: int) -> None:
    import psutil

    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            for number in numbers:
                child.send_signal(number)


def children() -> "set[psutil.Process]":
    """Return this process's children, including those that have exited and are not yet reaped."""
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:  # this is far quicker than reading every process in /proc
        return set()
    import psutil

    return set(psutil.Process().children())


def end_descendants(spared: "Set[psutil.Process]" = frozenset()) -> bool:
    """Kill and reap all descendants but the `spared` children and theirs. Return True if any was running.

    The caller must be a subreaper, so that orphaned descendants become its children.
    """
    found, deadline = False, time.monotonic() + _KILL_WAIT
    while (left := children() - spared) and time.monotonic() < deadline:
        import psutil

        targets = set(psutil.Process().children(recursive=True))
        for child in spared:
            with contextlib.suppress(psutil.Error):
                targets -= {child, *child.children(recursive=True)}
        for process in targets:
            with contextlib.suppress(psutil.Error):
                found |= process.status() != psutil.STATUS_ZOMBIE
                process.kill()
        psutil.wait_procs(left, 0.1)
    return found


def end_strays(keeper: int, caller: str) -> None:
    """Kill the descendants of a dead keeper. Only their session or their environment identifies them."""
    import psutil

    strays = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            # While a session has members its id is not reused, unless by a live leader.
            in_session = os.getsid(process.pid) == keeper and not _is_alive(keeper)
            if in_session or process.environ().get("POOLMGR_CALLER") == caller:
                strays += [process, *process.children(recursive=True)]
    for process in strays:
        with contextlib.suppress(psutil.Error):
            process.kill()


def _is_alive(pid: int) -> bool:
    import psutil

    return psutil.pid_exists(pid) and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
