"""The life of each server: start, ready, retire, kill, exit and restart."""

import itertools

from poolmgr.core.lifecycle.restarts import restart_delay
from poolmgr.core.model.pool import Pool
from poolmgr.core.model.queue import Queue
from poolmgr.core.model.registry import Registry
from poolmgr.core.model.request import Request
from poolmgr.core.model.server import LEAVING, NO_PROCESS, Exit, Phase, Revision, Role, Server
from poolmgr.core.shell import Level, Shell
from poolmgr.core.timers import Timers

_SETTLED = 10.0  # seconds of service after which a crash starts a new streak


class ServerManager:
    def __init__(self, registry: Registry, timers: Timers, shell: Shell) -> None:
        self._registry = registry
        self._timers = timers
        self._shell = shell
        self.changed: dict[Queue, None] = {}  # queues whose servers have changed, until the domain looks
        self.unbalanced: dict[Pool, None] = {}  # pools that may now need a server started or retired
        self.closing = False  # a server that cannot start must not hold up a shutdown

    def start(
        self, pool: Pool, role: Role, now: float, *, srvid: int | None = None, build: Revision | None = None
    ) -> Server:
        server = self.seat(
            pool, srvid or next(self._registry.free_srvids(pool)), build or pool.build, role, now
        )
        self._shell.start(server)
        return server

    def start_many(self, pool: Pool, role: Role, count: int, now: float) -> None:
        for srvid in itertools.islice(self._registry.free_srvids(pool), max(0, count)):
            self.start(pool, role, now, srvid=srvid)

    def note_change(self, server: Server) -> None:
        self.changed[server.queue] = self.unbalanced[server.pool] = None

    def seat(self, pool: Pool, srvid: int, build: Revision, role: Role, now: float) -> Server:
        server = Server(pool, srvid, self._registry.queue_for(pool, srvid, now), build, role, now)
        pool.servers.append(server)
        server.queue.servers[server] = None
        self._registry.claim(pool, [srvid])
        server.queue.move(Phase.GONE, Phase.STARTING, now)
        self.note_change(server)
        self._timers.set(server, now + pool.entry.start_wait, self._start_overdue)
        return server

    def resume(self, server: Server, phase: Phase, now: float) -> None:
        """Bring a newly seated server to the phase that the last supervisor left it in."""
        if phase in (Phase.SERVING, Phase.DRAINING):
            self.enter(server, Phase.SERVING, now)
        if phase is Phase.STOPPING:
            self._stop(server, now, ready=server.services is not None)
        elif phase is Phase.KILLED:
            self.kill(server, server.fault or "was being killed", now)
        elif phase is not server.phase:
            self.enter(server, phase, now)
        if phase is Phase.BACKOFF:
            self._timers.set(server, now + restart_delay(server.streak), self._restart)

    def enter(self, server: Server, phase: Phase, now: float, *, planned: bool = False) -> None:
        """A `planned` step of a boot or a shutdown spares a large pool a review of all its servers."""
        server.enter(phase, now)
        self._timers.clear(server)
        if phase is Phase.GONE:
            server.pool.servers.remove(server)
            del server.queue.servers[server]
        self.changed[server.queue] = None
        if not planned:
            self.unbalanced[server.pool] = None
        self._shell.remember(server)

    def ready(self, server: Server, now: float) -> None:
        pool = server.pool
        if server.build == pool.build:
            pool.services = server.services
        queue, took = server.queue, now - server.since
        # A spawn finds its template ready. A quicker start is believed at once, a slower one by halves.
        lately = took if server.role is Role.MEMBER else now - server.forked_at
        queue.start_time = min(lately, (queue.start_time + lately) / 2) if queue.start_time else lately
        self.log("info", "ready", server, f"is ready after {took:.3f} s", now, history=False)
        server.fault, server.detail, server.idle_since = None, "", now
        if server.role is Role.PROBE:
            self._stop(server, now, ready=True)
            return
        if server.role is Role.SUCCESSOR:
            pool.setback, pool.setbacks = None, 0
        founder, server.role = server.role is Role.FOUNDER, Role.MEMBER
        self.enter(server, Phase.SERVING, now, planned=founder)
        if server.predecessor is not None:
            self.retire(server.predecessor, now)
            server.predecessor = None

    def retire(self, server: Server, now: float) -> None:
        """Take a server out of its pool, once it has finished its work. This spends no MAXGEN."""
        if server.phase is Phase.SERVING:
            self.enter(server, Phase.DRAINING, now)
            self.release(server, now)
        elif server.phase is Phase.KILLED and server.excused:
            self.enter(server, Phase.STOPPING, now)
            self._await_exit(server, now)
        elif server.phase in (Phase.STARTING, Phase.KILLED):
            self._stop(server, now, ready=False)
        elif server.phase in (Phase.BACKOFF, Phase.DEAD):
            self.enter(server, Phase.GONE, now)

    def release(self, server: Server, now: float) -> None:
        """Stop a draining server if it has nothing left to do."""
        if server.phase is Phase.DRAINING and not server.running:
            self._stop(server, now, ready=True)

    def excuse(self, server: Server, reason: str, now: float) -> None:
        """It will exit by itself once its work is done. It gets no more, and its exit counts as a crash."""
        if server.phase is Phase.SERVING:
            server.fault, server.excused = reason, True
            self.enter(server, Phase.KILLED, now)
            self._await_exit(server, now)

    def kill(self, server: Server, reason: str, now: float) -> None:
        if server.phase in NO_PROCESS or (server.phase is Phase.KILLED and not server.excused):
            return
        server.excused = False
        self.log("error", "kill", server, f"{reason}; killing it", now)
        server.fault = reason
        if server.phase is Phase.DRAINING:
            self.enter(server, Phase.STOPPING, now)
        elif server.phase not in (Phase.STOPPING, Phase.KILLED):
            self.enter(server, Phase.KILLED, now)
        self._shell.kill(server)

    def exited(self, server: Server, ending: Exit, now: float, *, busy: bool, repeat: bool) -> None:
        """`busy`: it died running a request; `repeat`: one that had already cost a server a life."""
        if server.phase in LEAVING:
            level: Level = "info" if ending.clean else "warning"
            self.log(
                level, "stopped", server, ending.cause, now, history=not ending.clean, detail=ending.detail
            )
            self.enter(server, Phase.GONE, now, planned=not server.pool.active)
            return
        if ending.blameless and server.phase is Phase.STARTING:
            self._shell.start(server)
            return
        if ending.aborted and server.phase is Phase.SERVING:
            self.log("info", "abort", server, "was ended on purpose; restarting now", now)
            self.enter(server, Phase.BACKOFF, now)
            self._timers.set(server, now, self._restart)
            return
        if server.phase is Phase.KILLED:
            server.fault = f"{server.fault}, and {ending.cause}"
        else:
            server.fault = ending.cause + (" while starting" if server.phase is Phase.STARTING else "")
        server.detail = ending.detail
        if server.role is Role.MEMBER:
            self._crashed(server, now, busy, repeat)
            return
        self.log("error", "start_failed", server, f"{server.fault}", now, detail=server.detail)
        if server.role is Role.SUCCESSOR:
            pool = server.pool
            pool.setback, pool.setbacks = server, pool.setbacks + 1
            pool.renew_at = now + restart_delay(pool.setbacks + 2)
        self.enter(server, Phase.GONE, now)

    def log(
        self,
        level: Level,
        event: str,
        server: Server,
        text: str,
        now: float,
        *,
        history: bool = True,
        detail: str = "",
        request: Request | None = None,
    ) -> None:
        message = f"{server} {text}"
        if history:
            server.queue.history.append((now, message))
        entry = server.pool.entry
        place = {
            **(request.trace if request else {}),
            "server": entry.name,
            "group": entry.group,
            "srvid": server.srvid,
            "queue": server.queue.name,
        }
        self._shell.log(level, event, message, **place, **({"detail": detail} if detail else {}))

    def _crashed(self, server: Server, now: float, busy: bool, repeat: bool) -> None:
        rule = server.pool.entry.restart
        server.queue.crashes += 1
        served = server.done or (server.phase is Phase.SERVING and now - server.since >= _SETTLED)
        server.streak = 1 if busy or served else server.streak + 1
        if not rule.enabled:
            verdict = "RESTART=N"
        elif self.closing and server.services is None:
            verdict = "the domain is shutting down"
        elif not repeat and not server.lives.spend(rule, now):
            verdict = f"it has used its MAXGEN={rule.maxgen} lives within GRACE={rule.grace:g} s"
        else:
            delay = restart_delay(server.streak)
            when = f"in {delay:g} s" if delay else "now"
            self.log(
                "error", "crash", server, f"{server.fault}; restarting {when}", now, detail=server.detail
            )
            self.enter(server, Phase.BACKOFF, now)
            self._timers.set(server, now + delay, self._restart)
            return
        server.fault = f"{server.fault}; not restarted, because {verdict}"
        self.log("error", "dead", server, server.fault, now, detail=server.detail)
        self.enter(server, Phase.DEAD, now)

    def _restart(self, server: Server, now: float) -> None:
        server.build = server.pool.build
        server.services, server.worn, server.done, server.oversized = None, None, 0, False
        server.load_done, server.excused = 0, False
        server.tally.clear()
        self.enter(server, Phase.STARTING, now)
        self._timers.set(server, now + server.pool.entry.start_wait, self._start_overdue)
        self._shell.start(server)
        self._shell.restarted(server)

    def _stop(self, server: Server, now: float, *, ready: bool) -> None:
        self.enter(server, Phase.STOPPING, now, planned=not server.pool.active)
        self._await_exit(server, now)
        self._shell.stop(server, ready=ready)

    def _await_exit(self, server: Server, now: float) -> None:
        self._timers.set(server, now + server.pool.entry.stop_wait, self._stop_overdue)

    def _start_overdue(self, server: Server, now: float) -> None:
        self.kill(server, f"was not ready within STARTWAIT={server.pool.entry.start_wait:g} s", now)

    def _stop_overdue(self, server: Server, now: float) -> None:
        if server.excused and server.running:
            self._await_exit(server, now)
        else:
            self.kill(server, f"did not exit within STOPWAIT={server.pool.entry.stop_wait:g} s", now)
