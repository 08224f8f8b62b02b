"""How the supervisor reaches each server over the wire."""

import math
import secrets
import time
from dataclasses import dataclass, field

from poolmgr.core.shell import RequestView, ServerView
from poolmgr.core.timers import Timers
from poolmgr.runtime.board import ServerEntry
from poolmgr.wire.codec import NIL
from poolmgr.wire.headers import make_call, make_command
from poolmgr.wire.transport import Hub, Peer

_RETRY_DELAY = 0.02


def _secret() -> str:
    return secrets.token_hex(12)


@dataclass(eq=False, slots=True)
class ServerConnection:
    """The connection to one server process."""

    server: ServerView
    board_entry: ServerEntry
    kill_at: float = math.inf  # as written on the board, for the next supervisor
    identity: str = field(default_factory=_secret)  # its routing id, which is what makes a peer a server
    caller: str = field(default_factory=_secret)  # marks the calls that it and its children make
    peer: Peer = b""
    inline: bool = False
    pending_ops: list[str] = field(default_factory=list)


class ServerConnections:
    def __init__(self, hub: Hub, timers: Timers, by_identity: dict[bytes, ServerConnection]) -> None:
        self._hub = hub
        self._timers = timers
        self.of: dict[ServerView, ServerConnection] = {}
        self.by_identity = by_identity
        self.by_caller: dict[str, ServerView] = {}

    def add(self, connection: ServerConnection) -> ServerConnection:
        connection.peer = connection.identity.encode()
        self.of[connection.server] = self.by_identity[connection.peer] = connection
        self.by_caller[connection.caller] = connection.server
        return connection

    def remove(self, server: ServerView) -> None:
        connection = self.of.pop(server)
        del self.by_identity[connection.identity.encode()], self.by_caller[connection.caller]
        self._timers.clear(connection)

    def run(self, server: ServerView, request: RequestView) -> bool:
        connection = self.of[server]
        if request.kill_at != connection.kill_at:
            connection.kill_at = request.kill_at
            connection.board_entry.kill_at.write(request.kill_at)
        header = make_call(
            request.attempt,
            request.id,
            request.service,
            request.priority,
            request.deadline,
            request.headers,
            request.routine,
        )
        return self._hub.send(connection.peer, header, request.payload, connection.inline)

    def tell(self, server: ServerView, op: str) -> None:
        """Send a command to a server. This keeps trying, since an adopted server may not have reconnected."""
        connection = self.of[server]
        connection.pending_ops.append(op)
        self._deliver(connection, time.monotonic())

    def _deliver(self, connection: ServerConnection, now: float) -> None:
        while connection.pending_ops:
            if not self._hub.send(
                connection.peer, make_command(connection.pending_ops[0]), NIL, connection.inline
            ):
                self._timers.set(connection, now + _RETRY_DELAY, self._deliver)
                return
            del connection.pending_ops[0]
