"""The clients that have joined with a name, which tmadmin's `pclt` lists."""

import os
from collections.abc import Collection
from typing import Any, NamedTuple

from poolmgr.wire.codec import Header
from poolmgr.wire.headers import read_join
from poolmgr.wire.transport import Peer

_MAX_CLIENTS = 10_000


class _JoinedClient(NamedTuple):
    user: str
    name: str
    pid: int
    since: float


class ClientRegistry:
    def __init__(self) -> None:
        self._clients: dict[Peer, _JoinedClient] = {}

    def join(self, peer: Peer, header: Header, now: float) -> None:
        since = self._clients[peer].since if peer in self._clients else now
        self._clients[peer] = _JoinedClient(*read_join(header), since)
        if len(self._clients) > _MAX_CLIENTS:
            del self._clients[next(iter(self._clients))]

    def leave(self, peer: Peer) -> None:
        self._clients.pop(peer, None)

    def present(self, busy: Collection[Peer], now: float) -> list[dict[str, Any]]:
        self._clients = {peer: it for peer, it in self._clients.items() if os.path.exists(f"/proc/{it.pid}")}
        return [
            {"user": it.user, "name": it.name, "pid": it.pid, "time": now - it.since, "busy": peer in busy}
            for peer, it in self._clients.items()
        ]
