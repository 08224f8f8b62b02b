"""How the supervisor reaches each server over the wire."""

import math
import secrets
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from poolmgr.core.shell import RequestView, ServerView
from poolmgr.core.timers import Timers
from poolmgr.runtime.board import ServerEntry
from poolmgr.wire.codec import NIL, Header, Payload
from poolmgr.wire.headers import in_batch, make_call, make_command, make_interrupt, make_more
from poolmgr.wire.transport import Hub, Message, Peer

_RECONNECT_DELAY, _FULL_DELAY = 0.02, 0.001  # seconds before a message is tried again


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
    unsent: deque[Message] = field(default_factory=deque)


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

    def run(self, server: ServerView, request: RequestView, following: int | None = None) -> bool:
        connection = self.of[server]
        if request.kill_at != connection.kill_at:
            _record_limit(connection, request)
        header = make_call(
            request.attempt,
            request.id,
            request.service,
            request.priority,
            request.deadline,
            request.headers,
            request.routine,
            request.kill_at,
        )
        if following is not None:
            header = in_batch(header, following)
        if not connection.unsent:
            try:
                return self._hub.send(connection.peer, header, request.payload, connection.inline)
            except BlockingIOError:
                pass
        self._send_in_order(connection, header, request.payload)
        return True

    def run_batch(self, server: ServerView, requests: Sequence[RequestView]) -> bool:
        return all(self.run(server, it, len(requests) - count) for count, it in enumerate(requests, 1))

    def interrupt(self, server: ServerView, request: RequestView, how: str) -> None:
        self._send_in_order(self.of[server], make_interrupt(how, request.attempt))

    def allow_more(self, server: ServerView, request: RequestView, count: int) -> None:
        connection = self.of[server]
        if request.kill_at != connection.kill_at:
            _record_limit(connection, request)
        self._send_in_order(connection, make_more(request.attempt, count))

    def tell(self, server: ServerView, op: str) -> None:
        self._send_in_order(self.of[server], make_command(op))

    def _send_in_order(self, connection: ServerConnection, header: Header, payload: Payload = NIL) -> None:
        """This keeps trying, since the socket may be full, or an adopted server may not have reconnected."""
        connection.unsent.append((header, payload))
        self._deliver(connection, time.monotonic())

    def _deliver(self, connection: ServerConnection, now: float) -> None:
        try:
            while connection.unsent:
                if not self._hub.send(connection.peer, *connection.unsent[0], connection.inline):
                    self._timers.set(connection, now + _RECONNECT_DELAY, self._deliver)
                    return
                connection.unsent.popleft()
        except BlockingIOError:
            self._timers.set(connection, now + _FULL_DELAY, self._deliver)


def _record_limit(connection: ServerConnection, request: RequestView) -> None:
    connection.kill_at = request.kill_at
    connection.board_entry.kill_at.write(request.kill_at)
