"""Ending the processes that a server has left behind."""

import contextlib
import os
import signal
import time
from collections.abc import Iterator
from typing import Any

from poolmgr import linux

_LIMIT = 5.0


def signal_descendants(*numbers: int) -> None:
    import psutil

    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            for number in numbers:
                child.send_signal(number)


def end_descendants() -> None:
    """For a subreaper, whose orphaned descendants, however detached, have become its children."""
    until = time.monotonic() + _LIMIT
    with contextlib.suppress(ChildProcessError):
        while time.monotonic() < until:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
            signal_descendants(signal.SIGKILL)
            time.sleep(0.002)


@contextlib.contextmanager
def ending_descendants() -> Iterator[None]:
    """Those that are started meanwhile, however detached."""
    earlier = _children()
    linux.adopt_orphans()
    try:
        yield
    finally:
        until = time.monotonic() + _LIMIT
        while (left := _children() - earlier) and time.monotonic() < until:
            import psutil

            for child in left:
                with contextlib.suppress(psutil.Error):
                    child.kill()
            psutil.wait_procs(left, 0.1)
        linux.adopt_orphans(on=False)


def _children() -> set[Any]:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:  # which is far quicker than a look at every process
        return set()
    import psutil

    return set(psutil.Process().children())


def end_strays(keeper: int, caller: str) -> None:
    """When a keeper has been killed, all that marks its descendants is its session or their environment."""
    import psutil

    strays = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            # While a session has members its id is not reused, unless by a live leader.
            in_session = os.getsid(process.pid) == keeper and not _lives(keeper)
            if in_session or process.environ().get("POOLMGR_CALLER") == caller:
                strays += [process, *process.children(recursive=True)]
    for process in strays:
        with contextlib.suppress(psutil.Error):
            process.kill()


def _lives(pid: int) -> bool:
    import psutil

    return psutil.pid_exists(pid) and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
