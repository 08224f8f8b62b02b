"""Tells servers of a reload. One server of each queue is told at a time, so that the others go on serving."""

import math

from poolmgr.core.lifecycle.health import ON_RELOAD
from poolmgr.core.model.entities import Pause, Server
from poolmgr.core.parts import Parts
from poolmgr.core.values import NO_PROCESS, Operation, Phase, Refused

_TURN = 1.0  # seconds that the others wait for a server which must finish a request first
_RESULT_WAIT = 2.0  # seconds for which `reload` waits to learn how the hooks have gone


class ReloadHooks:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._failure: Refused | None = None
        self.pending: dict[Server, None] = {}  # the servers whose current process has yet to be told

    def announce(self, now: float) -> None:
        self.pending = {it: None for it in self._parts.registry.servers if it.phase not in NO_PROCESS}
        self._failure = None
        self.proceed(now)

    def proceed(self, now: float) -> None:
        """Tell the servers whose turn has come. This is called when a server is ready, and every second."""
        if not self.pending:
            return
        taken = {server.queue for server in self._parts.registry.servers if _has_turn(server, now)}
        for server in sorted(self.pending, key=lambda server: server.busy):
            if server.phase is Phase.STARTING or server.dispatch.paused or server.queue in taken:
                continue
            del self.pending[server]
            if server.phase is Phase.SERVING and "reload" in server.lifecycle.hooks:
                taken.add(server.queue)
                self._parts.dispatcher.pause(server, Pause(ON_RELOAD, now))
                self._parts.shell.run_hook(server, "reload")

    def note_failure(self, server: Server, traceback: str, now: float) -> None:
        text = "failed in on_reload, and serves on"
        self._parts.manager.log("error", "reload_failed", server, text, now, detail=traceback)
        self._failure = Refused(f"the .ubb file is applied, but {server.entry.name} {text}", traceback)

    def wait_for_results(self) -> Operation:
        parts = self._parts
        until = parts.now + _RESULT_WAIT
        parts.timers.set(self, until, lambda *_: None)
        while parts.now < until and any(_has_turn(server, math.inf) for server in parts.registry.servers):
            yield
        if self._failure:
            raise self._failure


def _has_turn(server: Server, now: float) -> bool:
    pause = server.dispatch.paused
    if pause is None or pause.service != ON_RELOAD:
        return False
    return server.dispatch.slots > 1 or not server.dispatch.running or now - pause.started_at < _TURN
