"""Where a run's output is kept: in a file on the host that ran it."""

import contextlib
import os
import sys
from collections.abc import Iterator


def path_of(folder: str, instance: int) -> str:
    return f"{folder}/{instance // 1000}/{instance}.log"


@contextlib.contextmanager
def captured(folder: str, instance: int, *, afresh: bool) -> Iterator[None]:
    """All that this process and its children write to standard output and standard error."""
    path = path_of(folder, instance)
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_TRUNC * afresh
    try:
        log = os.open(path, flags, 0o666)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        log = os.open(path, flags, 0o666)
    streams, saved = (sys.stdout, sys.stderr), {fd: os.dup(fd) for fd in (1, 2)}
    for fd in saved:
        os.dup2(log, fd)
    os.close(log)
    try:
        yield
    finally:
        sys.stdout, sys.stderr = streams
        for stream in streams:
            with contextlib.suppress(OSError, ValueError):
                stream.flush()
        for fd, original in saved.items():
            os.dup2(original, fd)
            os.close(original)


def remove(folder: str, instance: int) -> None:
    path = path_of(folder, instance)
    with contextlib.suppress(OSError):
        os.unlink(path)
        if instance % 1000 == 999:  # by now no new run is likely to be creating a file here
            os.rmdir(os.path.dirname(path))
