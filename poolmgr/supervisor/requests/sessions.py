"""Which client has which session, and the memory in which the core's journal outlasts this supervisor."""

import mmap
import os
import secrets

from poolmgr.core.domain import SECRET_SIZE, Domain
from poolmgr.supervisor.requests.replies import ReplySender
from poolmgr.wire.codec import Header
from poolmgr.wire.headers import make_session
from poolmgr.wire.transport import Hub, Peer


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


class Sessions:
    def __init__(self, domain: Domain, hub: Hub, replies: ReplySender) -> None:
        self._domain = domain
        self._hub = hub
        self._takes_many = replies.takes_many
        self.of: dict[Peer, object] = {}

    def join(self, peer: Peer, header: Header) -> Header:
        """Give a client the session that its `join` asks for. Return the fields that the reply gains."""
        wanted, domain = header.get("session"), self._domain
        if not isinstance(peer, bytes):  # behind a proxy, its going could not be seen
            return {}
        if header.get("many"):
            self._takes_many.add(peer)
        if not wanted:
            return {}
        self._close(peer)
        if type(wanted) is bytes and (session := domain.resume_session(wanted)):
            self.of = {other: it for other, it in self.of.items() if it is not session} | {peer: session}
            return make_session(wanted, resumed=True)
        if session := domain.open_session(secret := secrets.token_bytes(SECRET_SIZE)):
            self.of[peer] = session
            return make_session(secret, resumed=False)
        return {}

    def close_departed(self) -> None:
        """Close the sessions of the clients that have gone. Their requests still run."""
        for peer in [peer for peer in self.of.keys() | self._takes_many if not self._hub.has_peer(peer)]:
            self._takes_many.discard(peer)
            self._close(peer)

    def _close(self, peer: Peer) -> None:
        if session := self.of.pop(peer, None):
            self._domain.close_session(session)
