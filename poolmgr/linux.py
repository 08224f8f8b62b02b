"""The calls that only Linux has."""

import contextlib
import ctypes
import functools
import math
import os
import select
import signal
import socket
import struct
from pathlib import Path
from typing import NamedTuple

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}
_libc = ctypes.CDLL(None)

SIGSTACK = signal.SIGRTMIN + 7  # asks a server for its stack
SIGCLOSING = signal.SIGRTMIN + 8  # tells a server that the domain's shutdown has begun
SIGABORTED = signal.SIGRTMIN + 9  # kills a server whose work is no longer wanted, which is no crash


class Process(NamedTuple):
    """A pid can be reused; a pid with a start time cannot."""

    pid: int
    started: int

    @classmethod
    def of(cls, pid: int) -> "Process":
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        return cls(pid, int(fields[19]))

    def open(self) -> int | None:
        """A descriptor that becomes readable when the process ends; None if it is no more."""
        try:
            fd = os.pidfd_open(self.pid)
        except ProcessLookupError:
            return None
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if Process.of(self.pid) == self:
                return fd
        os.close(fd)
        return None

    def wait(self, timeout: float | None = None) -> bool:
        """True once it has ended."""
        fd = self.open()
        if fd is None:
            return True
        try:
            return readable(fd, timeout)
        finally:
            os.close(fd)


@functools.cache
def machine() -> str:
    """The same for exactly those processes that know each other by the same pids."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{boot}/{os.stat('/proc/self/ns/pid').st_ino}"


def readable(fd: int, timeout: float | None) -> bool:
    poller = select.poll()
    poller.register(fd, select.POLLIN)
    return bool(poller.poll(None if timeout is None else timeout * 1000))


def watch_child(pid: int) -> int:
    """As `Process.open`, for a child that has not been waited for."""
    return os.pidfd_open(pid)


def send_signal(pidfd: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        signal.pidfd_send_signal(pidfd, number)


def die_with_parent(parent: int) -> None:
    _libc.prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL), 0, 0, 0)
    if os.getppid() != parent:
        os._exit(1)


def adopt_orphans(on: bool = True) -> None:
    """Descendants that lose their parent become this process's children."""
    _libc.prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(on), 0, 0, 0)


def memory_file(name: str) -> int:
    return os.memfd_create(name)


def doorbell() -> int:
    """A descriptor to wake a thread with: write 8 bytes to ring, read 8 to reset."""
    return os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)


def poller() -> "select.epoll":
    return select.epoll()


def peer_uid(connection: socket.socket) -> int:
    _, uid, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return int(uid)


def descriptor_path(pid: int, fd: int) -> str:
    return f"/proc/{pid}/fd/{fd}"


def cgroup_headroom(root: Path = Path("/sys/fs/cgroup"), listing: Path = Path("/proc/self/cgroup")) -> float:
    """Bytes left under the tightest memory limit of this process's cgroups, counting idle cache as free."""
    least = math.inf
    with contextlib.suppress(OSError):
        for _, controllers, place in (line.split(":", 2) for line in listing.read_text().splitlines()):
            if controllers in _CGROUP_FILES:
                limit, used, cache = _CGROUP_FILES[controllers]
                for group in (Path(place), *Path(place).parents):
                    folder = root / controllers / group.relative_to("/")
                    with contextlib.suppress(OSError, ValueError, KeyError):  # no limit is written as "max"
                        counts = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                        taken = int((folder / used).read_text()) - int(counts[cache])
                        least = min(least, int((folder / limit).read_text()) - taken)
    return least
