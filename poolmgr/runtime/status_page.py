"""Memory that a server shares with its keeper: what it has begun, and its crash output."""

import contextlib
import mmap
import os
import struct
import traceback

from poolmgr.runtime import linux

MAX_DETAIL = 8000
_PROGRESS = struct.Struct("QQ")
_TEXT_START = _PROGRESS.size
_HIDDEN_PACKAGES = ("poolmgr.server", "poolmgr.runtime", "importlib", "asyncio")


class StatusPage:
    def __init__(self) -> None:
        self.fd = linux.memory_file("poolmgr-status-page")  # `write` and faulthandler append to it
        os.write(self.fd, bytes(_TEXT_START))
        words = memoryview(mmap.mmap(self.fd, _TEXT_START)).cast("Q")
        self.attempt, self.reloading = words[:1], words[1:]

    def write(self, text: str) -> None:
        with contextlib.suppress(OSError):  # the same text goes to the log
            os.write(self.fd, text.encode(errors="replace"))

    def size(self) -> int:
        return os.fstat(self.fd).st_size - _TEXT_START

    def text(self) -> str:
        start = _TEXT_START + max(0, self.size() - MAX_DETAIL)
        return os.pread(self.fd, MAX_DETAIL, start).decode(errors="replace")


def read_progress(keeper: int, fd: int) -> tuple[int, int] | None:
    """Read `attempt` and `reloading` from a running server's page, through its keeper's descriptor."""
    try:
        with open(linux.descriptor_path(keeper, fd), "rb", buffering=0) as page:
            return _PROGRESS.unpack(page.read(_TEXT_START))
    except (OSError, struct.error):
        return None


def own_traceback(error: BaseException) -> str:
    """Format a traceback from the application's first frame on."""
    frames = error.__traceback__
    while frames and str(frames.tb_frame.f_globals.get("__package__")).startswith(_HIDDEN_PACKAGES):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames))[-MAX_DETAIL:]
