"""Where a running domain keeps its sockets, and how others find them.

Each domain has a folder /tmp/poolmgr-UID/HASH. The path is short enough for a socket, and the same from
a shell, cron and systemd, which $TMPDIR and $XDG_RUNTIME_DIR are not.
"""

import contextlib
import json
import os
import socket
import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from poolmgr.errors import Error

_PREFIX = "poolmgr-"


class NotFound(Error):
    """No running domain matches the request."""


class Ambiguous(Error):
    """Several domains are running, and the caller has not named one."""


@dataclass(frozen=True)
class RuntimeDir:
    folder: str
    config: str  # the path that the domain was booted with
    name: str
    state_dir: str
    machine: str = ""  # set if it was booted with --machine, since several may then run from one file

    @property
    def title(self) -> str:
        return f"machine {self.machine} of {self.name}" if self.machine else self.name

    @property
    def clients(self) -> str:
        return f"{self.folder}/clients.sock"

    @property
    def control(self) -> str:
        return f"{self.folder}/control.sock"

    @property
    def address(self) -> str:
        return f"ipc://{self.clients}"

    def publish(self) -> None:
        record = Path(self.folder, "domain.json")
        fields = {"config": self.config, "name": self.name, "state_dir": self.state_dir}
        record.write_text(json.dumps(fields | ({"machine": self.machine} if self.machine else {})))
        record.chmod(0o644)

    def has_all_files(self) -> bool:
        return all(map(os.path.exists, (self.clients, self.control, f"{self.folder}/domain.json")))

    def is_running(self) -> bool:
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            try:
                probe.connect(self.control)
            except (ConnectionRefusedError, FileNotFoundError):
                return False
            except (PermissionError, BlockingIOError):
                pass
        return True


def same_file(one: str, other: str) -> bool:
    with contextlib.suppress(OSError):
        return one == other or os.path.samefile(one, other)
    return False


def user_folder(uid: int) -> Path:
    return Path(os.environ.get("POOLMGR_RUNTIME_DIR") or "/tmp", f"{_PREFIX}{uid}").absolute()


def is_private(folder: Path, uid: int) -> bool:
    """Check that the path is a real folder that only this user can write. Anyone can write in /tmp."""
    found = folder.lstat()
    return stat.S_ISDIR(found.st_mode) and found.st_uid == uid and not found.st_mode & 0o022


def directories_in(root: Path, uid: int) -> Iterator[RuntimeDir]:
    with contextlib.suppress(OSError):
        if is_private(root, uid):
            for folder in sorted(root.iterdir()):
                with contextlib.suppress(OSError, ValueError):
                    record = json.loads((folder / "domain.json").read_text())
                    fields = record["config"], record["name"], record["state_dir"], record.get("machine", "")
                    yield RuntimeDir(str(folder), *fields)


def find(config: str | None = None) -> RuntimeDir:
    """Find the running domain of this file, or else of POOLMGR_CONFIG, or else the user's only one."""
    config = config or os.environ.get("POOLMGR_CONFIG")
    if config:
        path = os.path.abspath(config)
        for folder, uid in [*_own_folder(), *((user_folder(uid), uid) for uid in _trusted_users(path))]:
            if running := _running(it for it in directories_in(folder, uid) if same_file(it.config, path)):
                return running[0]
        if not os.path.exists(path):
            raise NotFound(f"no domain is running from {config}, and there is no such file")
        raise NotFound(f"the domain of {config} is not running; start it with `poolmgr boot {config}`")
    uid = os.geteuid()
    running = _running(directories_in(user_folder(uid), uid))
    if not running:
        raise NotFound("no domain is running; start one with `poolmgr boot FILE`")
    if len(running) > 1:
        files = ", ".join(sorted(directory.config for directory in running))
        raise Ambiguous(f"several domains are running; name one with -c FILE or POOLMGR_CONFIG: {files}")
    return running[0]


def _running(directories: Iterable[RuntimeDir]) -> list[RuntimeDir]:
    """Return those that run. Of several machines from one file, POOLMGR_MACHINE must choose one."""
    wanted = os.environ.get("POOLMGR_MACHINE")
    running = [it for it in directories if it.is_running()]
    found = [it for it in running if not wanted or it.machine in ("", wanted)]
    if running and not found:
        names = ", ".join(sorted(it.machine for it in running))
        raise NotFound(f"no machine named {wanted} is running here; there are {names}")
    if len(found) > 1 and len({it.config for it in found}) == 1:
        names = ", ".join(sorted(it.machine or "this host's" for it in found))
        raise Ambiguous(f"several machines run here; name one with --machine or POOLMGR_MACHINE: {names}")
    return found


def directory_of_server(address: str, name: str) -> RuntimeDir:
    """Derive a domain's folder from a server's address. The result is good only for sending commands."""
    return RuntimeDir(os.path.dirname(address.removeprefix("ipc://")), "", name, "")


def _own_folder() -> list[tuple[Path, int]]:
    """In a server, return the folder that holds its domain. A test's domain may run beside the real one."""
    address = os.environ.get("POOLMGR_ADDRESS", "")
    if "POOLMGR_CALLER" not in os.environ or not address.startswith("ipc://"):
        return []
    return [(Path(address.removeprefix("ipc://")).parent.parent, os.geteuid())]


def _trusted_users(path: str) -> list[int]:
    """List the users whose domain may serve this file. Any other could claim it to intercept calls."""
    uids = [os.geteuid(), 0]
    for owned in (path, os.path.dirname(path)):
        with contextlib.suppress(OSError):
            uids.append(os.stat(owned).st_uid)
    return list(dict.fromkeys(uids))
