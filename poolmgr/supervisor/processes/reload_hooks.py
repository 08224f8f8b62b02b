"""Tells servers of a reload, one at a time in each queue, so that the others go on serving."""

import math

from poolmgr.core.dispatch.broker import HELD
from poolmgr.core.domain import Domain, Operation, Refused
from poolmgr.core.model.queue import Queue
from poolmgr.core.model.server import Phase, Server
from poolmgr.supervisor.requests.server_connections import ServerConnection, ServerConnections

ON_RELOAD = "on_reload"
_TURN = 1.0  # seconds that the others wait for a server which must finish a request first
_HEARING = 2.0  # seconds for which `reload` waits to hear how the hooks of idle servers have gone


class ReloadHooks:
    def __init__(self, domain: Domain, contacts: ServerConnections) -> None:
        self._domain = domain
        self._contacts = contacts
        self._untold: list[ServerConnection] = []
        self._failure: Refused | None = None

    def announce(self, now: float) -> None:
        self._untold, self._failure = list(self._contacts.of.values()), None
        self.proceed(now)

    def note_failure(self, server: Server, traceback: str, now: float) -> None:
        text = "failed in on_reload, and serves on"
        self._domain.manager.log("error", "reload_failed", server, text, now, detail=traceback)
        self._failure = Refused(f"the .ubb file is applied, but {server.pool.entry.name} {text}", traceback)

    def hear(self) -> Operation:
        domain = self._domain
        until = domain.now + _HEARING
        domain.timers.set(self, until, lambda *_: None)
        while domain.now < until and any(_has_turn(server, math.inf) for server in self._contacts.of):
            yield
        if self._failure:
            raise self._failure

    def proceed(self, now: float) -> None:
        """To be called when a server has said that it is ready, and every second."""
        if not self._untold:
            return
        taken: set[Queue] = {server.queue for server in self._contacts.of if _has_turn(server, now)}
        untold, self._untold = self._untold, []
        for contact in sorted(untold, key=lambda contact: bool(contact.server.running)):
            server = contact.server
            if self._contacts.of.get(server) is not contact:
                continue
            if server.phase is Phase.STARTING or HELD in server.running or server.queue in taken:
                self._untold.append(contact)
            elif server.phase is Phase.SERVING and "reload" in contact.hooks:
                taken.add(server.queue)
                self._domain.broker.hold(server, ON_RELOAD, now)
                self._contacts.tell(server, "reload")


def _has_turn(server: Server, now: float) -> bool:
    hold = server.running.get(HELD)
    if hold is None or hold.service != ON_RELOAD:
        return False
    return len(server.running) == 1 or now - hold.started_at < _TURN
