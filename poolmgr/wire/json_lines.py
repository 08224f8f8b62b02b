"""JSON lines over a Unix socket: how commands and templates talk to the supervisor."""

import contextlib
import json
import os
import socket
from collections.abc import Generator
from typing import Any

from poolmgr.runtime import linux


def is_admin(connection: socket.socket) -> bool:
    return linux.peer_uid(connection) in (0, os.geteuid())


def line(message: dict[str, Any]) -> bytes:
    """Encode a message as one line."""
    return json.dumps(message).encode() + b"\n"


def messages(connection: socket.socket) -> Generator[dict[str, Any], None, None]:
    """Yield each message as it arrives, until the other end closes. An unfinished last line is dropped."""
    with connection.makefile("rb") as stream, contextlib.suppress(ConnectionResetError):
        for text in stream:
            if text.endswith(b"\n"):
                yield json.loads(text)
