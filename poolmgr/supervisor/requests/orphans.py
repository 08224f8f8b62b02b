"""Cancels the streams and conversations of callers that have gone. Nothing else would free their servers."""

import functools

from poolmgr.core.domain import Domain
from poolmgr.core.shell import RequestView
from poolmgr.core.timers import Timers
from poolmgr.wire.transport import Hub

_INTERVAL = 0.3  # seconds between checks


class OrphanFinder:
    def __init__(self, domain: Domain, hub: Hub, timers: Timers) -> None:
        self._domain = domain
        self._hub = hub
        self._timers = timers
        self._watched: list[RequestView] = []

    def watch(self, request: RequestView, now: float) -> None:
        if not self._watched:
            self._timers.set(self, now + _INTERVAL, OrphanFinder._check)
        self._watched.append(request)

    def _check(self, now: float) -> None:
        is_connected = functools.cache(self._hub.is_connected)  # one probe for each client
        watched, self._watched = self._watched, []
        for request in watched:
            peer, _, inline = request.caller
            if request.ended:
                continue
            if is_connected(peer, inline):
                self.watch(request, now)
            else:
                self._domain.note_caller_gone(request, now)
