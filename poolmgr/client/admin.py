"""Sends commands to a running domain, over its control socket."""

import contextlib
import socket
from typing import Any

from poolmgr.errors import Refused
from poolmgr.runtime.directory import NotFound, RuntimeDir
from poolmgr.wire.json_lines import line, messages

_TRIES = 5
_TIMEOUT = 5.0


def request(domain: RuntimeDir, command: str, **arguments: Any) -> Any:
    """Run a command and return its result. If the supervisor dies, ask the next: repeating is safe."""
    return _exchange(domain, {"command": command, **arguments}, None)


def request_promptly(domain: RuntimeDir, command: str, **arguments: Any) -> Any:
    """Run a command with a time limit, for monitors that must report a stuck supervisor."""
    try:
        return _exchange(domain, {"command": command, **arguments}, _TIMEOUT)
    except (TimeoutError, BlockingIOError):
        raise Refused(f"the supervisor of {domain.name} has not answered for {_TIMEOUT:g} s") from None


def _exchange(domain: RuntimeDir, message: dict[str, Any], timeout: float | None) -> Any:
    for _ in range(_TRIES):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(timeout)
            try:
                connection.connect(domain.control)
                connection.sendall(line(message))
                reply = next(messages(connection), None)
            except PermissionError:
                raise Refused(
                    f"only root and the user who booted {domain.name} may run this command"
                ) from None
            except (FileNotFoundError, ConnectionRefusedError):
                raise NotFound(f"the domain {domain.name} has stopped") from None
            except ConnectionError:
                continue
        if reply is not None:
            if not reply["ok"]:
                raise Refused(reply["message"], reply["detail"])
            return reply["result"]
    raise Refused(f"the supervisor of {domain.name} keeps dying; see `poolmgr logs`")


def send_nowait(domain: RuntimeDir, message: dict[str, Any]) -> None:
    """Send a command without waiting for an answer. If no supervisor is listening, it is dropped."""
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
        connection.setblocking(False)
        connection.connect(domain.control)
        connection.send(line(message))
