"""Closes clients when the process exits, so that the requests that they submitted reach the domain."""

import atexit
import os
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Protocol


class Closable(Protocol):
    def close(self) -> None: ...


_sessions: weakref.WeakSet[Closable] = weakref.WeakSet()
_threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
_registered = False
_exiting = False


def close_at_exit(session: Closable) -> None:
    global _registered
    _sessions.add(session)
    if not _registered:
        _registered = True
        atexit.register(close_all)
        if util := sys.modules.get("multiprocessing.util"):  # its children do not run atexit's functions
            util.Finalize(None, close_all, exitpriority=0)


def has_begun() -> bool:
    """Return whether the clients have been closed for the exit. Nothing will close one that is used later."""
    return _exiting


def may_end_abruptly() -> bool:
    """Return whether this process may end with no exit handler, as a `multiprocessing.Pool` worker does."""
    module = sys.modules.get("multiprocessing.process")
    return _exiting or (module is not None and module.current_process().daemon)


def finish_before_exit(work: Callable[[], None]) -> None:
    """Do the work in a thread that the exit waits for, or at once if no thread can start."""
    thread = threading.Thread(target=work, name="poolmgr-closing", daemon=True)
    try:
        thread.start()
    except RuntimeError:  # the process is exiting, or may have no more threads
        work()
    else:
        _threads.add(thread)


def close_all() -> None:
    """Close the clients that this process has used. Those of a parent process are left alone."""
    global _exiting
    _exiting = True
    for session in list(_sessions):
        session.close()
    for thread in list(_threads):
        thread.join()


def _reset_after_fork() -> None:
    global _registered, _exiting
    _registered = _exiting = False
    _sessions.clear()
    _threads.clear()


os.register_at_fork(after_in_child=_reset_after_fork)
