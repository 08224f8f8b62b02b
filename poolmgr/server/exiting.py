"""How a server's process ends, and how a child that the application has forked ends."""

import atexit
import contextlib
import faulthandler
import gc
import io
import os
import signal
import sys
import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import Any, NoReturn

from poolmgr.client import exiting as clients
from poolmgr.runtime import linux
from poolmgr.runtime.status_page import StatusPage, own_traceback

_THREAD_WAIT = 2.0  # seconds that the application's threads get to finish, after a clean stop
_CRASH_THREAD_WAIT = 0.2
_CRASH_LIMIT = 2.0  # seconds for the whole exit after a crash. STOPWAIT limits a clean exit.


def exit_cleanly(status: int) -> NoReturn:
    """Exit as any Python program does, but wait only briefly for threads that are not daemons."""
    _exit(status, _THREAD_WAIT)


def exit_after_crash(status: int, status_page: StatusPage) -> NoReturn:
    """Exit soon, even if an exit handler hangs. The supervisor sets no timer for an exit of this kind."""
    with contextlib.suppress(RuntimeError):  # no thread can be started
        faulthandler.dump_traceback_later(_CRASH_LIMIT, exit=True, file=status_page.fd)
    _exit(status, _CRASH_THREAD_WAIT)


def _exit(status: int, thread_wait: float) -> NoReturn:
    def abandon_threads() -> None:
        main = threading.main_thread()
        names = [thread.name for thread in threading.enumerate() if not thread.daemon and thread is not main]
        print_error(f"exiting without waiting any longer for these threads: {', '.join(names)}\n")
        exit_now(lambda: os._exit(status))

    # Python joins the threads, and then runs the exit handlers, of which this is the first.
    atexit.register(signal.setitimer, signal.ITIMER_REAL, 0)
    set_alarm(thread_wait, abandon_threads)
    sys.exit(status)


def exit_now(end: Callable[[], NoReturn], limit: float | None = None) -> NoReturn:
    """Run the exit handlers and flush open files, without joining threads. Then call `end` to exit.

    If that takes more than `limit` seconds, `end` is called at once. Only the main thread may give a limit.
    """
    try:
        if limit is not None:
            set_alarm(limit, end)
        atexit._run_exitfuncs()
        gc.unfreeze()
        flush(open_files(gc.get_objects()))
    finally:
        end()


def set_alarm(seconds: float, action: Callable[[], object]) -> None:
    """Interrupt the main thread with `action` after a delay. This replaces any earlier alarm."""
    signal.signal(signal.SIGALRM, lambda *_: action())
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    signal.setitimer(signal.ITIMER_REAL, seconds)


def status_of(stop: SystemExit) -> int:
    """Return the exit status that Python would use. As in Python, a code that is not a number is printed."""
    if stop.code is None or isinstance(stop.code, int):
        return (stop.code or 0) & 0xFF
    print_error(f"{stop.code}\n")
    return 1


def report_crash(detail: str, status_page: StatusPage) -> None:
    """Write the cause of a crash to the server's log, and leave it for the keeper."""
    status_page.write(detail)
    print_error(detail)


def print_error(text: str) -> None:
    """Write to standard error, which the application may have closed or replaced."""
    with contextlib.suppress(Exception):
        sys.stderr.write(text)
    flush()


def open_files(objects: Iterable[object]) -> list[Any]:
    """Pick out the files that can hold buffered output."""
    kinds = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
    return [candidate for candidate in objects if type(candidate) in kinds]


def flush(files: Iterable[Any] = ()) -> None:
    """Flush these files, the standard streams, and the C library's streams."""
    for file in (*files, sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            file.flush()
    linux.flush_c_streams()


@contextlib.contextmanager
def ending_forks() -> Iterator[None]:
    """Make any child that is forked inside the block exit at its end, so that it never acts as the server."""
    pid, error = os.getpid(), None
    try:
        yield
    except BaseException as raised:
        error = raised
        raise
    finally:
        if os.getpid() != pid:
            end_fork(error)
        del error  # it would form a cycle with this frame


async def awaited(awaitable: Awaitable[Any]) -> Any:
    """Await the result. Any child that is forked meanwhile exits before it can return to the event loop."""
    with ending_forks():
        return await awaitable


def run_coroutine(awaitable: Awaitable[Any]) -> Any:
    """Run a coroutine on an event loop of its own."""
    import asyncio

    return asyncio.run(awaited(awaitable))


def end_fork(error: BaseException | None) -> NoReturn:
    """Exit a forked child. Close its own clients and files, and skip its parent's exit handlers."""
    status = 0 if error is None else 1
    try:
        if isinstance(error, SystemExit):
            status = status_of(error)
        elif error is not None:
            print_error(own_traceback(error))
        clients.close_all()
        flush(open_files(gc.get_objects()))
    finally:
        os._exit(status)
