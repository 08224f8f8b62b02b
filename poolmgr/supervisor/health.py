"""What the supervisor looks at once a second, because no event would tell it."""

import contextlib

import psutil

from poolmgr import linux
from poolmgr.core.broker import HELD
from poolmgr.core.domain import Domain
from poolmgr.server.notes import begun
from poolmgr.supervisor.processes import Post

TAKE_LIMIT = 10  # looks, a second apart, for a server to begin the request that it was handed


class Health:
    def __init__(self, domain: Domain) -> None:
        self._domain = domain
        self._untaken: dict[int, int] = {}  # attempts, and how often each was seen not begun

    def examine(self, posts: list[Post], now: float) -> None:
        before, self._untaken = self._untaken, {}
        for post in posts:
            server = post.server
            if post.pid is None:
                continue
            if server.pool.entry.max_rss is not None:
                with contextlib.suppress(psutil.Error):
                    self._domain.reconciler.weigh(server, psutil.Process(post.pid).memory_info().rss, now)
            attempt = next(iter(server.running), HELD)
            last = begun(post.keeper, post.notes) if attempt != HELD and post.notes else None
            if last is not None and last < attempt:
                looks = self._untaken[attempt] = before.get(attempt, 0) + 1
                if looks > TAKE_LIMIT:
                    self._domain.fleet.kill(server, f"did not take its request within {TAKE_LIMIT} s", now)


def memory_shortage(reserve: int) -> str | None:
    for place, free in (
        ("the host", psutil.virtual_memory().available),
        ("its cgroup", linux.cgroup_headroom()),
    ):
        if free < reserve:
            left = f"{max(0, free) / 2**20:.0f}M of memory left"
            return f"{place} has {left}, below MINFREEMEM={reserve / 2**20:.0f}M"
    return None
