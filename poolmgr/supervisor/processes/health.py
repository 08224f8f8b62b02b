"""What the supervisor looks at once a second, because no event would tell it."""

import contextlib

import psutil

from poolmgr.core.dispatch.broker import HELD
from poolmgr.core.domain import Domain
from poolmgr.core.model.request import Request
from poolmgr.runtime import linux
from poolmgr.runtime.status_page import last_attempt
from poolmgr.supervisor.processes.reload_hooks import ON_RELOAD
from poolmgr.supervisor.processes.table import ServerProcess

TAKE_LIMIT = 10  # looks, a second apart, for a server to begin the request that it was handed


class Health:
    def __init__(self, domain: Domain) -> None:
        self._domain = domain
        self._looks: dict[Request, int] = {}  # how often in a row each was seen stuck

    def examine(self, posts: list[ServerProcess], now: float) -> None:
        before, self._looks = self._looks, {}
        for post in posts:
            server = post.server
            if post.pid is None:
                continue
            with contextlib.suppress(psutil.Error):
                if server.pool.entry.max_rss is not None:
                    self._domain.reconciler.weigh(server, psutil.Process(post.pid).memory_info().rss, now)
                request = next(iter(server.running.values()), None)
                if request is not None and (stuck := _stuck(post, request)):
                    looks = self._looks[request] = before.get(request, 0) + 1
                    if looks > stuck[0]:
                        self._domain.manager.kill(server, stuck[1], now)


def _stuck(post: ServerProcess, request: Request) -> tuple[float, str] | None:
    """If the server is in a state that must not last: for how many looks it may, and what to say then."""
    if request.attempt != HELD:
        last = last_attempt(post.keeper, post.notes) if post.notes else None
        untaken = last is not None and last < request.attempt
        return (TAKE_LIMIT, f"did not take its request within {TAKE_LIMIT} s") if untaken else None
    if request.service == ON_RELOAD:
        limit = post.server.pool.entry.start_wait
        return limit, f"did not finish on_reload within STARTWAIT={limit:g} s"
    if psutil.Process(post.pid).status() == psutil.STATUS_STOPPED:
        return TAKE_LIMIT, f"has been stopped by a signal for {TAKE_LIMIT} s"
    return None


def memory_shortage(reserve: int) -> str | None:
    for place, free in (
        ("the host", psutil.virtual_memory().available),
        ("its cgroup", linux.cgroup_headroom()),
    ):
        if free < reserve:
            left = f"{max(0, free) / 2**20:.0f}M of memory left"
            return f"{place} has {left}, below MINFREEMEM={reserve / 2**20:.0f}M"
    return None
