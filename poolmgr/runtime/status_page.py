"""What a server leaves for its keeper: the last attempt that it began, and its last words."""

import contextlib
import mmap
import os
import sys
import traceback

from poolmgr.runtime import linux

MAX_DETAIL = 8000
_TEXT = 8
_OURS = ("poolmgr.server", "poolmgr.runtime", "importlib", "asyncio")


class StatusPage:
    def __init__(self) -> None:
        self.fd = linux.memory_file("poolmgr-notes")  # written on at the end, by `leave` or faulthandler
        os.write(self.fd, bytes(_TEXT))
        self.attempt = memoryview(mmap.mmap(self.fd, _TEXT)).cast("Q")

    def leave(self, text: str) -> None:
        with contextlib.suppress(OSError):  # the same text goes to the log
            os.write(self.fd, text.encode(errors="replace"))

    def size(self) -> int:
        return os.fstat(self.fd).st_size - _TEXT

    def text(self) -> str:
        return os.pread(self.fd, MAX_DETAIL, _TEXT + max(0, self.size() - MAX_DETAIL)).decode(
            errors="replace"
        )


def begun(keeper: int, fd: int) -> int | None:
    """The last attempt that a running server has begun, read through its keeper's descriptor."""
    try:
        with open(linux.descriptor_path(keeper, fd), "rb", buffering=0) as notes:
            return int.from_bytes(notes.read(_TEXT), sys.byteorder)
    except OSError:
        return None


def own_traceback(error: BaseException) -> str:
    """The traceback from the application's first frame on."""
    frames = error.__traceback__
    while frames and str(frames.tb_frame.f_globals.get("__package__")).startswith(_OURS):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames))[-MAX_DETAIL:]
