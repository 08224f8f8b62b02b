"""One life of the supervisor: a single thread that waits only in its poll. It is the core's `Shell`."""

import contextlib
import faulthandler
import math
import os
import resource
import signal
import time
from time import monotonic

from poolmgr.config.settings import Settings
from poolmgr.core import snapshot
from poolmgr.core.domain import Domain, Refused, Stage
from poolmgr.core.model.request import Failure, Request
from poolmgr.core.model.server import Server
from poolmgr.core.operations.selection import Selection
from poolmgr.core.shell import Level
from poolmgr.runtime import linux
from poolmgr.runtime.board import Board
from poolmgr.runtime.events import Events
from poolmgr.runtime.process import set_title, signal_pipe
from poolmgr.supervisor.admin.commands import Commands
from poolmgr.supervisor.admin.control_socket import Control
from poolmgr.supervisor.handles import AlreadyRunning, DomainHandles
from poolmgr.supervisor.poller import Poller
from poolmgr.supervisor.processes.health import Health, memory_shortage
from poolmgr.supervisor.processes.rcmd import RestartCommands
from poolmgr.supervisor.processes.reload_hooks import ReloadHooks
from poolmgr.supervisor.processes.table import Processes
from poolmgr.supervisor.requests.gateway import Gateway
from poolmgr.supervisor.requests.listeners import Listeners
from poolmgr.supervisor.requests.replies import ReplyBatcher, ReplySender
from poolmgr.supervisor.requests.server_connections import ServerConnection, ServerConnections
from poolmgr.supervisor.watchdog_monitor import WatchdogMonitor
from poolmgr.wire.native.hub import NativeHub
from poolmgr.wire.transport import Hub
from poolmgr.wire.zeromq.hub import ZmqHub

_TICK = 1.0
_TIMERS_PER_TURN = 500  # so that many deadlines at once do not hold up messages and commands
_BOARD_LOG_INTERVAL = 60.0
_STALL = 1.0  # seconds late, after which the loop counts as having been paused
_CATCH_UP = 0.25  # seconds in which replies sent during a pause arrive, before any timer may fire


class Supervisor:
    def __init__(self, handles: DomainHandles) -> None:
        self.handles = handles
        self.board = Board(handles.fds.board, self._board_failed)
        self._board_logged_at = -math.inf
        self._save_failed = False
        # Ids start from the wall clock, so that no two lives use the same one.
        domain = snapshot.restore(self.board.load(), self, monotonic(), time.time_ns() // 1000)
        self.domain: Domain = domain
        settings = domain.registry.settings
        self._events = Events(settings.state_dir, settings.log_size, settings.ulog)
        self._loop = Poller()
        servers: dict[bytes, ServerConnection] = {}
        router = ZmqHub(self._loop.fd, servers)
        self._hub: Hub = NativeHub(self._loop.fd, router, servers) if settings.native else router
        self._listeners = Listeners(self._hub, router, self._loop, self._events, handles)
        self.contacts = ServerConnections(self._hub, domain.timers, servers)
        self.run = self.contacts.run
        self.outbox = ReplySender(self._hub, domain.timers, self._events, settings.max_reply_bytes)
        self.hooks = ReloadHooks(domain, self.contacts)
        self._batches = ReplyBatcher(self._hub, self.outbox)
        self.gateway = Gateway(domain, self.contacts, self.outbox, self._batches, self.hooks)
        for hub in (router, self._hub):
            hub.handle, hub.reject = self.gateway.handle, self.gateway.reject
            hub.on_unsent = self.outbox.note_unsent
        self.processes = Processes(domain, self._loop, handles, self.board, self.contacts, self._listeners)
        self._health = Health(domain)
        self._rcmd = RestartCommands(self._loop, handles, self._events)
        self._guard = WatchdogMonitor(self._loop, handles, self._events)
        self._commands = Commands(self)
        self._control = Control(self._loop, domain.timers, handles.fds.control, self._commands.perform)
        self._signals = signal_pipe(signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
        self._loop.add(self._signals, self._signalled)

    def live(self) -> None:
        self._begin(monotonic())
        domain = self.domain
        wake = calm_until = monotonic()
        while domain.stage is not Stage.STOPPED:
            others = self._hub.pump(wake - monotonic())
            self._batches.release(monotonic())
            if others:
                self._loop.dispatch()
            self._listeners.watch_descriptors()
            now = monotonic()
            if now > wake + _STALL and now > calm_until + _STALL:
                calm_until = now + _CATCH_UP
            wake = domain.advance(now, _TIMERS_PER_TURN) if now >= calm_until else calm_until
            if domain.unsaved:
                domain.unsaved = False
                self._save_failed = not self.board.save(snapshot.save(domain))
        self._end()

    def apply(self, settings: Settings) -> None:
        """The shell's part of a reload."""
        self._listeners.configure(settings)
        self.outbox.buffer.limit = settings.max_reply_bytes
        self._events.file.size, self._events.ulog = settings.log_size, settings.ulog
        self.hooks.announce(monotonic())

    def announce_shutdown(self) -> None:
        for server, contact in self.contacts.of.items():
            if "closing" in contact.hooks:
                self.processes.signal(server, linux.SIGCLOSING)

    def _begin(self, now: float) -> None:
        domain = self.domain
        self.board.supervisor.write(linux.Process.of(os.getpid()))
        adopted = self.processes.adopt(now)
        if last_exit := self.board.last_exit.read():
            self.board.last_exit.write(None)
            message = f"the last supervisor {last_exit['cause']}; this one has adopted {adopted} servers"
            self.log("error", "supervisor_restarted", message, detail=last_exit["detail"])
        else:
            self.log(
                "info", "boot", f"booting {self.handles.directory.config} with poolmgr {self.handles.version}"
            )
        try:
            self._listeners.configure(domain.registry.settings)
        except Refused as refusal:
            if domain.stage is Stage.BOOTING:
                self._commands.fail(refusal)
                domain.stage = Stage.STOPPING
            else:
                self.log("error", "listen_failed", f"{refusal}; trying again every second")
        part = self.board.selection.read()
        self._commands.carry_on(part and Selection(**part))
        self._tick(self, now)
        domain.advance(now)  # requests may be waiting already, and need the routes

    def _tick(self, _: object, now: float) -> None:
        domain = self.domain
        domain.timers.set(self, now + _TICK, self._tick)
        self.board.heartbeat.write(now)
        domain.unsaved |= self._save_failed
        self._keep_home()
        self.processes.resume_keepers()
        self._guard.check()
        self._events.summarize()
        self._hub.housekeep()
        self.gateway.hang_up_on_the_dead(now)
        self.hooks.proceed(now)
        self._health.examine(list(self.processes.posts.values()), now)
        self.processes.templates.keep_only(
            [pool.build for pool in domain.registry.pools.values() if pool.active]
            + [server.build for server in domain.registry.servers]
        )
        if not self._listeners.configured and domain.stage is Stage.RUNNING:
            with contextlib.suppress(Refused):
                self._listeners.configure(domain.registry.settings)

    def _keep_home(self) -> None:
        """Without its files a domain could not be found, and the next `boot` would start a second."""
        home = self.handles.directory
        if home.has_all_files() or self.domain.stage is not Stage.RUNNING:
            return
        try:
            self.handles.reclaim()
        except AlreadyRunning:
            self.log("error", "home_lost", f"{home.folder} was deleted, and another boot has taken it over")
            self._commands.shutdown()
        except OSError as error:
            self.log("error", "home_lost", f"{home.folder} was deleted, and cannot be made again: {error}")
        else:
            self._guard.kill()  # it holds the old sockets
            self._control.listen(self.handles.fds.control)
            self._listeners.listen_at_home()
            self.log("warning", "home_lost", f"the files in {home.folder} were deleted, and are back")

    def _board_failed(self, reason: str) -> None:
        if monotonic() >= self._board_logged_at + _BOARD_LOG_INTERVAL:
            self._board_logged_at = monotonic()
            message = f"cannot save the domain's state, so a new supervisor would use an older one: {reason}"
            self.log("error", "save_failed", message)

    def _signalled(self) -> None:
        if {signal.SIGTERM, signal.SIGINT} & set(os.read(self._signals, 256)):
            self._commands.shutdown()

    def _end(self) -> None:
        self._listeners.close()
        self._rcmd.close()
        self.processes.templates.close()
        self._hub.pump(0)
        self._hub.close()
        self._events.summarize()
        self.log("info", "down", f"{self.domain.registry.settings.name} has stopped")
        self._guard.check(last=True)
        self.board.stopped.write(True)
        self._control.flush()

    def fail(self, request: Request, failure: Failure) -> None:
        self.gateway.fail(request, failure)

    def start(self, server: Server) -> None:
        self.processes.start(server)

    def stop(self, server: Server, *, ready: bool) -> None:
        if ready and not server.pool.is_command:
            self.contacts.tell(server, "stop")
            self.processes.signal(server, signal.SIGCONT)
        else:
            self.processes.signal(server, signal.SIGTERM)

    def kill(self, server: Server) -> None:
        self.processes.signal(server, signal.SIGQUIT)

    def restarted(self, server: Server) -> None:
        self._rcmd.run(server)

    def remember(self, server: Server) -> None:
        self.processes.remember(server)

    def shortage(self) -> str | None:
        return memory_shortage(self.domain.registry.settings.min_free_memory)

    def log(self, level: Level, event: str, message: str, **fields: object) -> None:
        self._events.log(level, event, message, **fields)


def main() -> None:
    handles = DomainHandles.inherited()
    faulthandler.register(linux.SIGSTACK)
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))  # libzmq aborts when it cannot accept
    set_title(f"{handles.directory.name} supervisor")
    Supervisor(handles).live()
