"""What a domain holds for as long as it runs: its lock, its listening sockets and its board.

The watchdog and the supervisor both have these descriptors, and each passes them to the other's successor.
So a client that connects while there is no supervisor only waits in the socket's backlog.
"""

import contextlib
import fcntl
import hashlib
import json
import os
import resource
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import asdict, astuple, dataclass
from pathlib import Path

from poolmgr.config.codec import from_json
from poolmgr.errors import Error
from poolmgr.runtime import board, start
from poolmgr.runtime.directory import RuntimeDir, homes, is_private, same_file, user_folder
from poolmgr.wire.addresses import bind_unix


class AlreadyRunning(Error):
    """The file's domain is running, booting or shutting down."""

    def __init__(self, home: RuntimeDir) -> None:
        self.home = home


@dataclass(frozen=True)
class Descriptors:
    lock: int
    roll: int  # a second lock, which keepers hold too
    board: int
    liveness_pipe: int  # a pipe that is never written: it reads as closed when `lifeline_end` is
    lifeline_end: int
    clients: int
    control: int


@dataclass(frozen=True)
class DomainHandles:
    home: RuntimeDir
    version: str  # of the poolmgr that booted the domain
    open_files: int  # the soft limit at boot, which servers get
    fds: Descriptors

    @classmethod
    def inherited(cls) -> "DomainHandles":
        handles = from_json(cls, json.loads(sys.argv[1]))
        for fd in astuple(handles.fds):
            os.set_inheritable(fd, False)
        return handles

    def spawn(self, module: str, errors: int = 2) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            start.command(f"poolmgr.supervisor.{module}", json.dumps(asdict(self))),
            pass_fds=astuple(self.fds),
            cwd="/",
            start_new_session=True,
            stdin=subprocess.DEVNULL,
            stdout=errors,
            stderr=errors,
        )

    def close_inherited(self) -> None:
        """For `boot`, which from now on only watches the board and the lifeline."""
        fds = self.fds
        for fd in (fds.lock, fds.roll, fds.lifeline_end, fds.clients, fds.control):
            os.close(fd)

    def owns_home(self) -> bool:
        with contextlib.suppress(OSError):
            return os.path.samestat(os.stat(self.home.folder), os.fstat(self.fds.lock))
        return False

    def reclaim(self) -> None:
        """Make the deleted files again, under the same descriptors. Raises Taken, or OSError."""
        with _locked(_private(Path(self.home.folder).parent)):
            if not self.owns_home():
                _replace(self.fds.lock, _lock(self.home))
            for fd, new in zip((self.fds.clients, self.fds.control), _furnish(self.home), strict=True):
                _replace(fd, new)

    def release(self) -> None:
        with contextlib.suppress(OSError), _locked(Path(self.home.folder).parent):
            if self.owns_home():
                shutil.rmtree(self.home.folder)


def claim(config: str, name: str, state_dir: str, version: str, root: Path | None) -> DomainHandles:
    """Raises Taken, or OSError. Whatever a killed domain has left is replaced."""
    uid = os.geteuid()
    root = _private(root or user_folder(uid))
    folder = root / hashlib.sha256(os.fsencode(config)).hexdigest()[:12]
    home = RuntimeDir(str(folder), config, name, state_dir)
    with _locked(root):
        for other in homes(root, uid):
            if same_file(other.config, config):
                os.close(_lock(other))
        lock = _lock(home)
        clients, control = _furnish(home)
    roll = os.open(folder / "roll", os.O_RDONLY | os.O_CREAT, 0o600)
    fcntl.flock(roll, fcntl.LOCK_EX)  # the servers of a killed domain stop within seconds
    fds = Descriptors(lock, roll, board.create(), *os.pipe(), clients, control)
    return DomainHandles(home, version, resource.getrlimit(resource.RLIMIT_NOFILE)[0], fds)


def _private(root: Path) -> Path:
    root.mkdir(parents=True, exist_ok=True, mode=0o755)
    if not is_private(root, os.geteuid()):
        raise PermissionError(f"{root} is not this user's alone: remove it, or set POOLMGR_RUNTIME_DIR")
    root.chmod(0o755)
    return root


def _furnish(home: RuntimeDir) -> tuple[int, int]:
    """Returns the listeners for clients and for commands."""
    folder = Path(home.folder)
    folder.chmod(0o711)
    for stale in filter(Path.is_socket, folder.iterdir()):
        stale.unlink()
    home.publish()
    return bind_unix(home.clients).detach(), bind_unix(home.control).detach()


def _replace(fd: int, new: int) -> None:
    os.dup2(new, fd, inheritable=False)
    os.close(new)


def _lock(home: RuntimeDir) -> int:
    """On the folder itself, which also keeps systemd-tmpfiles from cleaning it."""
    Path(home.folder).mkdir(exist_ok=True, mode=0o700)
    fd = os.open(home.folder, os.O_RDONLY)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(fd)
        raise AlreadyRunning(home) from None
    return fd


@contextlib.contextmanager
def _locked(root: Path) -> Iterator[None]:
    """One claim or release at a time. Any user could lock the folder, but only its owner this file."""
    fd = os.open(root / "lock", os.O_RDONLY | os.O_CREAT, 0o600)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX)
        yield
    finally:
        os.close(fd)
