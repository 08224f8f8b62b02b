"""The parts that carry requests and replies, wired together, and their share of the main loop."""

import mmap
import os
from time import monotonic

from poolmgr.core.domain import SESSION_WAIT, Domain
from poolmgr.core.shell import ServerView, Shell
from poolmgr.core.timers import Timers
from poolmgr.supervisor.handles import DomainHandles
from poolmgr.supervisor.requests import handover
from poolmgr.supervisor.requests.answers import Answers
from poolmgr.supervisor.requests.gateway import Gateway
from poolmgr.supervisor.requests.messages import Messages
from poolmgr.supervisor.requests.network import Network
from poolmgr.supervisor.requests.orphans import OrphanFinder
from poolmgr.supervisor.requests.replies import ReplySender
from poolmgr.supervisor.requests.server_connections import ServerConnection, ServerConnections
from poolmgr.supervisor.requests.sessions import Sessions
from poolmgr.wire.transport import Hub


class JournalFile:
    """The core's `JournalMemory`, in a file that every supervisor of the domain inherits."""

    def __init__(self, fd: int) -> None:
        self._fd = fd

    def map(self, size: int) -> memoryview | None:
        try:
            if os.fstat(self._fd).st_size < size:
                os.posix_fallocate(self._fd, 0, size)
            return memoryview(mmap.mmap(self._fd, 0))
        except OSError:  # `ulimit -f` applies to it
            return None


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
        self._shell = shell
        self._hub = hub
        self._timers = timers
        self._fds = handles.fds
        self.connections = ServerConnections(hub, timers, servers)
        self._replies = ReplySender(hub, domain)
        self.messages = Messages(domain, self.connections, self._replies)
        self._answers = Answers(domain, self.connections, self._replies, self.messages)
        self._network = Network(domain, shell, self.connections, handles.code.version)
        self._answers.ops |= self._network.ops
        self._sessions = Sessions(domain, hub, self._replies)
        self.connections.before_removal = self._take_last_results
        orphans = OrphanFinder(domain, hub, timers)
        self.gateway = Gateway(
            domain,
            shell,
            self.connections,
            self._answers,
            self._replies,
            self._sessions,
            self.messages,
            self._network,
            orphans,
        )
        for it in (router, hub):
            it.handle, it.reject = self.gateway.handle, self.gateway.reject
            it.on_unsent = lambda client: domain.note_unsent(client, monotonic())
            it.is_hurried = domain.servers_with_runs

    def begin(self, now: float) -> None:
        """Take over the last supervisor's requests. The servers must have been adopted, with their routes."""
        domain = self._domain
        domain.begin_recovery(JournalFile(self._fds.journal), self._answers.replay, now)
        for connection in list(self.connections.of.values()):
            if connection.channel is not None:
                domain.note_revoked(connection.channel.pipes.revoke_inherited(), now)
                self._answers.collect(connection)
        handover.take_over(self._fds.sends, domain, self._sessions, self._shell, now)
        self.messages.begin(now)
        self._network.begin(now)
        self._timers.set(self._sessions, now + SESSION_WAIT, lambda sessions, _: sessions.payloads.clear())

    def pump(self, until: float) -> bool:
        """Handle messages, waiting until the time at most. Return True if the main loop has other work."""
        domain = self._domain
        others = self._hub.pump(until - monotonic(), not domain.has_short_timers)
        if domain.servers_with_runs:
            self._answers.collect_all()
        self._replies.send_batches(monotonic())
        return others

    def _take_last_results(self, connection: ServerConnection) -> None:
        self._answers.collect(connection)
        self._replies.send_batches(monotonic())

    def tick(self, now: float) -> None:
        self._hub.housekeep()
        self._sessions.close_departed()
        subscriptions = self._domain.events.subscriptions
        for caller in [caller for caller in subscriptions if not self._sessions.is_present(caller[0])]:
            del subscriptions[caller]
        self.connections.send_confirmations()

    def tell_to_stop(self, server: ServerView) -> None:
        """The server's last replies leave first, since it could not repeat them to another supervisor."""
        self._replies.send_batches(monotonic())
        self.connections.tell(server, "stop")

    def hand_over(self) -> None:
        """Leave the requests for the next supervisor. This one must then close its hub and exit."""
        self._replies.send_batches(monotonic())
        self._hub.housekeep()
        self._sessions.close_departed()
        handover.hand_over(self._fds.sends, self._domain, self._sessions, self._shell, monotonic())
