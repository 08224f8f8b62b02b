"""The runner's sys.stdin, sys.stdout and sys.stderr.

Logging handlers keep these objects from one run to the next, so a run must not be able to ruin them. Closing
or detaching one only flushes it. That matters even to a careful program, since a wrapper that it puts around
`sys.stdout.buffer` closes that buffer when it is collected.
"""

import io
import sys
from typing import Any

from poolmgr.server import exiting

_NAMES = ("stdin", "stdout", "stderr")
_OPTIONS = ("encoding", "errors", "line_buffering", "write_through")
_own: list[io.TextIOWrapper] = []


class _File(io.FileIO):
    def close(self) -> None:
        pass


class _Buffer(io.BufferedWriter):
    def close(self) -> None:
        self.flush()

    def detach(self) -> Any:
        self.flush()
        return self.raw


class _Text(io.TextIOWrapper):
    def close(self) -> None:
        self.flush()

    def detach(self) -> Any:
        self.flush()
        return self.buffer


def install() -> None:
    for fd, name in enumerate(_NAMES):
        old = getattr(sys, name)
        old.flush()
        file = _File(fd, "w" if fd else "r", closefd=False)
        file.name = f"<{name}>"
        buffer: Any = _Buffer(file) if fd and not old.write_through else file
        stream: Any = _Text(buffer, **{option: getattr(old, option) for option in _OPTIONS})
        stream.mode = "w" if fd else "r"
        _own.append(stream)
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)


def current() -> dict[str, Any]:
    return {name: getattr(sys, name, None) for name in _NAMES}


def options() -> dict[int, dict[str, Any]]:
    return {fd: {option: getattr(_own[fd], option) for option in _OPTIONS} for fd in (1, 2)}


def reconfigure(fd: int, values: dict[str, Any]) -> None:
    _own[fd].reconfigure(**values)


def flush(*others: object) -> None:
    """Flush what the run has left in the buffers of Python and of C."""
    exiting.flush((*others, sys.stdout, sys.stderr, *_own[1:]))
