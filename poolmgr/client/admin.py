"""Commands to a running domain, over its control socket."""

import contextlib
import socket
from typing import Any

from poolmgr.errors import Error
from poolmgr.runtime.directory import NotFound, RuntimeDir
from poolmgr.wire.json_lines import line, messages

_TRIES = 5
_PATIENCE = 5.0


class Failed(Error):
    """The supervisor could not do it. `detail` is a server's own account, such as its traceback."""

    def __init__(self, message: str, detail: str = "") -> None:
        super().__init__(message)
        self.detail = detail


def request(home: RuntimeDir, command: str, **arguments: Any) -> Any:
    """Waits for the result. Every command is safe to repeat, so one that a supervisor dies over is."""
    return _ask(home, {"command": command, **arguments}, None)


def request_promptly(home: RuntimeDir, command: str, **arguments: Any) -> Any:
    """For a watcher, which must report a stuck supervisor rather than wait for it."""
    try:
        return _ask(home, {"command": command, **arguments}, _PATIENCE)
    except (TimeoutError, BlockingIOError):
        raise Failed(f"the supervisor of {home.name} has not answered for {_PATIENCE:g} s") from None


def _ask(home: RuntimeDir, message: dict[str, Any], patience: float | None) -> Any:
    for _ in range(_TRIES):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(patience)
            try:
                connection.connect(home.control)
                connection.sendall(line(message))
                reply = next(messages(connection), None)
            except PermissionError:
                raise Failed(f"only root and the user who booted {home.name} may run this command") from None
            except (FileNotFoundError, ConnectionRefusedError):
                raise NotFound(f"the domain {home.name} has stopped") from None
            except ConnectionError:
                continue
        if reply is not None:
            if not reply["ok"]:
                raise Failed(reply["message"], reply["detail"])
            return reply["result"]
    raise Failed(f"the supervisor of {home.name} keeps dying; see `poolmgr logs`")


def send_nowait(home: RuntimeDir, message: dict[str, Any]) -> None:
    """Without waiting, not even for there to be a supervisor."""
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
        connection.setblocking(False)
        connection.connect(home.control)
        connection.send(line(message))
