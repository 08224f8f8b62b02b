"""Plain sockets: the addresses that they know, and listening on them."""

import contextlib
import os
import resource
import socket
from pathlib import Path

BACKLOG = 1024
_RESERVE = 24  # descriptors: for commands, new servers, and clients that come before they can be stopped


def parse_address(address: str) -> tuple[socket.AddressFamily, str | tuple[str, int]]:
    scheme, _, place = address.partition("://")
    host, _, port = place.rpartition(":")
    if scheme == "ipc" and place:
        return socket.AF_UNIX, place
    if scheme == "tcp" and host and port.isdecimal() and int(port) < 2**16:
        family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
        return family, ("" if host == "*" else host.strip("[]"), int(port))
    raise ValueError(f"{address!r} is not an address: write tcp://host:port or ipc://path")


def bind_unix(path: str) -> socket.socket:
    """A listener that only its owner may connect to. It replaces whatever has the name."""
    Path(path).unlink(missing_ok=True)
    with contextlib.ExitStack() as undo:
        listener = undo.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(path)
        os.chmod(path, 0o600)
        listener.listen(BACKLOG)
        undo.pop_all()
    return listener


def crowded(fd: int) -> bool:
    """Whether this process has only a reserve of descriptors left. `fd` is any open one."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    try:
        lowest_free = os.dup(fd)
    except OSError:
        return True
    os.close(lowest_free)
    return lowest_free >= limit - max(_RESERVE, limit // 8)
