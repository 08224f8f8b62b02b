"""How the supervisor reaches each server over the wire."""

import secrets
import time
from dataclasses import dataclass, field

from poolmgr.core.model.queue import Queue
from poolmgr.core.model.request import Request
from poolmgr.core.model.server import Phase, Server
from poolmgr.core.timers import Timers
from poolmgr.runtime.board import ServerEntry
from poolmgr.wire.codec import NIL, VERSION
from poolmgr.wire.transport import Hub, Peer

_RETRY = 0.02
_FOREVER = float("inf")


def _secret() -> str:
    return secrets.token_hex(12)


@dataclass(eq=False, slots=True)
class ServerConnection:
    """One server process."""

    server: Server
    seat: ServerEntry
    kill_at: float = _FOREVER  # as noted at its seat, for the next supervisor
    identity: str = field(default_factory=_secret)  # its routing id, which is what makes a peer a server
    caller: str = field(default_factory=_secret)  # marks the calls that it and its children make
    peer: Peer = b""
    inline: bool = False
    hooks: frozenset[str] = frozenset()
    routines: frozenset[str] = frozenset()
    untold: list[str] = field(default_factory=list)


class ServerConnections:
    def __init__(self, hub: Hub, timers: Timers, by_identity: dict[bytes, ServerConnection]) -> None:
        self._hub = hub
        self._timers = timers
        self.of: dict[Server, ServerConnection] = {}
        self.by_identity = by_identity
        self.by_caller: dict[str, Server] = {}

    def add(self, contact: ServerConnection) -> ServerConnection:
        contact.peer = contact.identity.encode()
        self.of[contact.server] = self.by_identity[contact.peer] = contact
        self.by_caller[contact.caller] = contact.server
        return contact

    def remove(self, server: Server) -> None:
        contact = self.of.pop(server)
        del self.by_identity[contact.identity.encode()], self.by_caller[contact.caller]
        self._timers.clear(contact)

    def run(self, server: Server, request: Request) -> bool:
        contact = self.of[server]
        if request.kill_at != contact.kill_at:
            contact.kill_at = request.kill_at
            contact.seat.kill_at.write(request.kill_at)
        header = {
            "op": "call",
            "attempt": request.attempt,
            "request": request.id,
            "service": request.service,
            "priority": request.priority,
            "deadline": None if request.deadline == _FOREVER else request.deadline,
        }
        if request.extras or request.route.routine:
            header |= request.extras or {}
            header["routine"] = request.route.routine
        return self._hub.send(contact.peer, header, request.payload, contact.inline)

    def routines(self, queue: Queue) -> frozenset[str]:
        """The functions that all its servers have."""
        known = [self.of[it].routines for it in queue.servers if it in self.of and it.phase is Phase.SERVING]
        return frozenset.intersection(*known) if known else frozenset()

    def tell(self, server: Server, op: str) -> None:
        """An adopted server may not have reconnected yet, so this keeps trying."""
        contact = self.of[server]
        contact.untold.append(op)
        self._deliver(contact, time.monotonic())

    def _deliver(self, contact: ServerConnection, now: float) -> None:
        while contact.untold:
            header = {"v": VERSION, "op": contact.untold[0]}
            if not self._hub.send(contact.peer, header, NIL, contact.inline):
                self._timers.set(contact, now + _RETRY, self._deliver)
                return
            del contact.untold[0]
