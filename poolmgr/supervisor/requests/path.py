"""The parts that carry requests and replies, wired together, and their share of the main loop."""

from time import monotonic

from poolmgr.core.domain import Domain
from poolmgr.core.shell import ServerView, Shell
from poolmgr.core.timers import Timers
from poolmgr.supervisor.handles import DomainHandles
from poolmgr.supervisor.requests.gateway import Gateway
from poolmgr.supervisor.requests.orphans import OrphanFinder
from poolmgr.supervisor.requests.replies import ReplySender
from poolmgr.supervisor.requests.server_connections import ServerConnection, ServerConnections
from poolmgr.wire.transport import Hub


class RequestPath:
    def __init__(
        self,
        domain: Domain,
        shell: Shell,
        timers: Timers,
        hub: Hub,
        router: Hub,
        servers: dict[bytes, ServerConnection],
        handles: DomainHandles,
    ) -> None:
        """`router` is the ZeroMQ hub, which `hub` may wrap. Both know the servers from `servers`."""
        self._domain = domain
        self._hub = hub
        self._handles = handles
        self.connections = ServerConnections(hub, timers, servers)
        self._replies = ReplySender(hub, domain)
        orphans = OrphanFinder(domain, hub, timers)
        self.gateway = Gateway(domain, shell, self.connections, self._replies, orphans)
        for it in (router, hub):
            it.handle, it.reject = self.gateway.handle, self.gateway.reject
            it.on_unsent = lambda client: domain.note_unsent(client, monotonic())

    def begin(self, now: float) -> None:
        """Take over the last supervisor's requests. The servers must have been adopted, with their routes."""

    def pump(self, until: float) -> bool:
        """Handle messages, waiting until the time at most. Return True if the main loop has other work."""
        others = self._hub.pump(until - monotonic(), not self._domain.has_short_timers)
        self._replies.send_batches(monotonic())
        return others

    def tick(self, now: float) -> None:
        self._hub.housekeep()

    def tell_to_stop(self, server: ServerView) -> None:
        """The server's last replies leave first, since it could not repeat them to another supervisor."""
        self._replies.send_batches(monotonic())
        self.connections.tell(server, "stop")

    def hand_over(self) -> None:
        """Leave the requests for the next supervisor. This one must then close its hub and exit."""
        self._replies.send_batches(monotonic())
