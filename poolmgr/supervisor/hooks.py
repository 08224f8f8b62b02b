"""Tells servers of a reload, one at a time in each queue, so that the others go on serving."""

from poolmgr.core.broker import HELD
from poolmgr.core.domain import Domain
from poolmgr.core.queue import Queue
from poolmgr.core.server import Phase, Server
from poolmgr.supervisor.contacts import Contact, Contacts

ON_RELOAD = "on_reload"
_TURN = 1.0  # seconds that the others wait for a server which must finish a request first


class ReloadHooks:
    def __init__(self, domain: Domain, contacts: Contacts) -> None:
        self._domain = domain
        self._contacts = contacts
        self._untold: list[Contact] = []

    def announce(self, now: float) -> None:
        self._untold = list(self._contacts.of.values())
        self.proceed(now)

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
