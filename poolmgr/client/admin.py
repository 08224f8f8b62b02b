"""Sends commands to a running domain, over its control socket."""

import contextlib
import os
import socket
from typing import Any

from poolmgr.errors import CallError, Error, Refused
from poolmgr.runtime.directory import NotFound, RuntimeDir, directory_of_server, find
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


def server_traceback(target: str | None, error: CallError) -> str:
    """Return the server's traceback for a failed call, after those of any failed calls that it made.

    `target` is what the client was given: a .ubb file, an address or None. The result is empty if there is
    no traceback, if this user does not own the domain, or if the target is one of LISTEN's addresses.
    """
    target = target or os.environ.get("POOLMGR_ADDRESS")
    address = target if target and "://" in target else None
    with contextlib.suppress(Error, OSError):
        domain = directory_of_server(address, address) if address else find(target)
        if error.request is not None and address in (None, domain.address):
            return "\n\n".join(request_promptly(domain, "traceback", id=error.request))
    return ""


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
