"""The clients that have given their names. Others are never noticed."""

import os
from collections.abc import Collection
from typing import Any, NamedTuple

from poolmgr.wire.codec import MAX_NAME, Header, Malformed
from poolmgr.wire.transport import Peer

_MOST = 10_000


class _Guest(NamedTuple):
    user: str
    name: str
    pid: int
    since: float


class ClientRegistry:
    def __init__(self) -> None:
        self._guests: dict[Peer, _Guest] = {}

    def join(self, peer: Peer, header: Header, now: float) -> None:
        user, name, pid = header.get("user", ""), header.get("name", ""), header.get("pid")
        if not (type(user) is str and type(name) is str and type(pid) is int):
            raise Malformed("'user' and 'name' must be text, and 'pid' an integer")
        since = self._guests[peer].since if peer in self._guests else now
        self._guests[peer] = _Guest(user[:MAX_NAME], name[:MAX_NAME], pid, since)
        if len(self._guests) > _MOST:
            del self._guests[next(iter(self._guests))]

    def leave(self, peer: Peer) -> None:
        self._guests.pop(peer, None)

    def present(self, busy: Collection[Peer], now: float) -> list[dict[str, Any]]:
        self._guests = {peer: it for peer, it in self._guests.items() if os.path.exists(f"/proc/{it.pid}")}
        return [
            {"user": it.user, "name": it.name, "pid": it.pid, "time": now - it.since, "busy": peer in busy}
            for peer, it in self._guests.items()
        ]
