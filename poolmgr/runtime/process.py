"""A process's signals, exit status and title in `ps`."""

import contextlib
import os
import signal

from poolmgr.runtime import linux

IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)


def restore_defaults() -> None:
    """Reset signal handling to what Python has when it inherits no ignored or blocked signals."""
    for number in signal.valid_signals() - set(IGNORED_BY_PYTHON):
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])


def signal_pipe(*numbers: int) -> int:
    """Return a descriptor that yields one byte, the signal's number, whenever one of these arrives."""
    read, write = os.pipe()
    os.set_blocking(write, False)
    signal.set_wakeup_fd(write)
    for number in numbers:
        signal.signal(number, lambda *_: None)
    return read


def describe(status: int) -> str:
    """Word a return code so that it completes the sentence "The process ..."."""
    if status >= 0:
        return f"exited with status {status}"
    names = {number.value: number.name for number in signal.Signals}
    return f"was killed by {names.get(-status, f'signal {-status}')}"


def set_title(title: str) -> None:
    """Set what `ps` shows. Under a PYTHON that lacks setproctitle, only the short name is set."""
    os.environ["SPT_NOENV"] = "1"  # or the title would overwrite /proc/PID/environ
    with contextlib.suppress(ImportError):
        import setproctitle

        setproctitle.setproctitle(f"poolmgr: {title}")
    del os.environ["SPT_NOENV"]
    # Python counts threads by splitting /proc/self/stat at spaces. A space in the short name would make
    # it warn, at every fork, that the process is multi-threaded.
    linux.set_short_name(f"poolmgr:{title}".replace(" ", "-"))
