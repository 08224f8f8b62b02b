"""Brings each pool to what is wanted of it: between MIN and MAX, with no worn server."""

from poolmgr.core.lifecycle.manager import ServerManager
from poolmgr.core.model.pool import Pool
from poolmgr.core.model.server import LEAVING, Phase, Role, Server
from poolmgr.core.timers import Timers

_OVERSIZED_LIFE = 60.0  # seconds that a server keeps its place if it was above MAXRSS from the start


class Reconciler:
    def __init__(self, manager: ServerManager, timers: Timers) -> None:
        self._manager = manager
        self._timers = timers

    def reconcile(self, pool: Pool, now: float) -> None:
        for server in list(pool.servers):
            unwanted = not pool.active or server.srvid in pool.stopped_ids
            if self._manager.closing if server.role is Role.PROBE else unwanted:
                self._manager.retire(server, now)
        self.trim(pool, pool.ceiling, f"MAX is {pool.entry.max}", now)
        if not pool.active:
            pool.relay = None
        elif not self._manager.closing:
            self._renew(pool, now)
        missing = min(pool.floor - _expected(pool), pool.ceiling - pool.taken)
        self._manager.start_many(pool, Role.MEMBER, missing, now)

    def trim(self, pool: Pool, size: int, reason: str, now: float) -> None:
        for server in sorted(pool.seated, key=_worth, reverse=True)[size:]:
            self._manager.log("info", "retire", server, f"retires, because {reason}", now)
            self._manager.retire(server, now)

    def weigh(self, server: Server, rss: int, now: float) -> None:
        limit = server.pool.entry.max_rss
        if limit is None or rss <= limit or server.phase is not Phase.SERVING or server.worn:
            return
        sizes = f"{rss / 2**20:.0f}M, above MAXRSS={limit / 2**20:.0f}M"
        if not server.done and not server.running and not server.oversized:
            server.oversized = True
            text = f"uses {sizes}, before its first request; replacing it at most once a minute. Raise MAXRSS"
            self._manager.log("warning", "oversized", server, text, now)
        if not server.oversized or now - server.since >= _OVERSIZED_LIFE:
            server.worn = f"it uses {sizes}"
            self._manager.note_change(server)

    def _renew(self, pool: Pool, now: float) -> None:
        """Replace one worn server at a time, so that a pool is never more than one above MAX."""
        recycle = pool.entry.recycle
        for server in pool.seated:
            if server.build.number < pool.build.number:
                server.worn = server.worn or "a restart or reload asked for that"
            elif recycle and server.done >= recycle and server.phase is Phase.SERVING:
                server.worn = server.worn or f"it has served RECYCLE={recycle} requests"
        if pool.relay is not None and pool.relay.phase is Phase.GONE:
            self._manager.start(pool, Role.SUCCESSOR, now, srvid=pool.relay.srvid)
            pool.relay = None
        if renewing(pool) or any(server.worn and server.phase in LEAVING for server in pool.servers):
            return
        worn = min((server for server in pool.seated if server.worn), key=_worth, default=None)
        if worn is None:
            return
        if now < pool.renew_at:
            self._timers.set(pool, pool.renew_at, self.reconcile)
            return
        self._manager.log("info", "replace", worn, f"is being replaced, because {worn.worn}", now)
        if pool.is_command:  # two copies of an ordinary program would fight over its ports and files
            pool.relay = worn
            self._manager.retire(worn, now)
        else:
            self._manager.start(pool, Role.SUCCESSOR, now, srvid=worn.srvid).predecessor = worn


def renewing(pool: Pool) -> bool:
    return pool.relay is not None or any(server.role is Role.SUCCESSOR for server in pool.servers)


def _expected(pool: Pool) -> int:
    """The SRVIDs that have a server, or have one on its way."""
    ids = {server.srvid for server in pool.servers if server.seated or server.role is Role.SUCCESSOR}
    return len(ids | {pool.relay.srvid} if pool.relay else ids)


def _worth(server: Server) -> tuple[int, bool, int]:
    """Lowest for the server that its pool would miss least."""
    rank = {Phase.DEAD: 0, Phase.BACKOFF: 1, Phase.SERVING: 3}.get(server.phase, 2)
    return rank, bool(server.running), -server.srvid
