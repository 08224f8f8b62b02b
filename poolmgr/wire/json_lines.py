"""JSON lines over a Unix socket: how commands and templates talk to the supervisor."""

import contextlib
import json
import os
import socket
from collections.abc import Generator
from typing import Any

from poolmgr.errors import Refused
from poolmgr.runtime import linux


def is_admin(connection: socket.socket) -> bool:
    return linux.peer_uid(connection) in (0, os.geteuid())


def line(message: dict[str, Any]) -> bytes:
    """Encode a message as one line."""
    return json.dumps(message).encode() + b"\n"


def make_reply(result: Any) -> dict[str, Any]:
    """Return the reply to a command, from its result or from the Refused that ended it."""
    if isinstance(result, Refused):
        return {"ok": False, "message": str(result), "detail": result.detail}
    return {"ok": True, "result": result}


def messages(connection: socket.socket) -> Generator[dict[str, Any], None, None]:
    """Yield each message as it arrives, until the other end closes. An unfinished last line is dropped."""
    with connection.makefile("rb") as stream, contextlib.suppress(ConnectionResetError):
        for text in stream:
            if text.endswith(b"\n"):
                yield json.loads(text)
