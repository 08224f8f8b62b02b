"""Ending the processes that a server has left behind."""

import contextlib
import os
import signal
import time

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
