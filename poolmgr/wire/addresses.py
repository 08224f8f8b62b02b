"""Parses ZeroMQ addresses, and opens the plain sockets that listen on them."""

import contextlib
import os
import resource
import socket
from pathlib import Path

BACKLOG = 1024
_RESERVED_FDS = 24  # kept for commands, new servers, and clients that connect before accepting is paused


def parse_address(address: str) -> tuple[socket.AddressFamily, str | tuple[str, int]]:
    scheme, _, location = address.partition("://")
    host, _, port = location.rpartition(":")
    if scheme == "ipc" and location:
        return socket.AF_UNIX, location
    if scheme == "tcp" and host and port.isdecimal() and int(port) < 2**16:
        family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
        return family, ("" if host == "*" else host.strip("[]"), int(port))
    raise ValueError(f"{address!r} is not an address: write tcp://host:port or ipc://path")


def bind_unix(path: str) -> socket.socket:
    """Listen on a Unix socket that only its owner may connect to, replacing any file at the path."""
    Path(path).unlink(missing_ok=True)
    with contextlib.ExitStack() as undo:
        listener = undo.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(path)
        os.chmod(path, 0o600)
        listener.listen(BACKLOG)
        undo.pop_all()
    return listener


def near_fd_limit(fd: int) -> bool:
    """Return whether this process is close to its limit of descriptors. `fd` is any open descriptor."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    try:
        lowest_free = os.dup(fd)
    except OSError:
        return True
    os.close(lowest_free)
    return lowest_free >= limit - max(_RESERVED_FDS, limit // 8)
