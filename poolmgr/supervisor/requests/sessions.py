"""Which client has which session, and which clients are still there."""

import secrets

from poolmgr.core.domain import SECRET_SIZE, Domain
from poolmgr.supervisor.requests.replies import ReplySender
from poolmgr.wire.codec import Header
from poolmgr.wire.headers import make_session
from poolmgr.wire.transport import Hub, Peer


class Sessions:
    def __init__(self, domain: Domain, hub: Hub, replies: ReplySender) -> None:
        self._domain = domain
        self._hub = hub
        self._takes_many = replies.takes_many
        self._leaving: set[Peer] = set()
        self._resumed_by: dict[object, Peer] = {}
        self.of: dict[Peer, object] = {}
        # From an upgrade: the large payloads of waiting calls, by the session's secret and the call's id.
        self.payloads: dict[tuple[bytes, int], bytes] = {}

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
            self.of.pop(self._resumed_by.get(session, b""), None)  # an earlier connection of the same client
            self.of[peer], self._resumed_by[session] = session, peer
            return make_session(wanted, resumed=True)
        if session := domain.open_session(secret := secrets.token_bytes(SECRET_SIZE)):
            self.of[peer] = session
            return make_session(secret, resumed=False)
        return {}

    def take_payload(self, session: object, call_id: int) -> bytes | None:
        return self.payloads.pop((self._domain.secret_of(session), call_id), None) if session else None

    def note_leaving(self, peer: Peer) -> None:
        """Note that a client is about to disconnect, and so will send none of its requests again."""
        self._leaving.add(peer)
        self._close(peer)

    def is_present(self, peer: Peer) -> bool:
        return peer not in self._leaving and self._hub.has_peer(peer)

    def close_departed(self) -> None:
        """Close the sessions of the clients that have gone. Their requests still run."""
        known = self.of.keys() | self._takes_many | self._leaving
        for peer in [peer for peer in known if not self._hub.has_peer(peer)]:
            self._takes_many.discard(peer)
            self._leaving.discard(peer)
            self._close(peer)

    def _close(self, peer: Peer) -> None:
        if session := self.of.pop(peer, None):
            self._resumed_by.pop(session, None)
            self._domain.close_session(session)
