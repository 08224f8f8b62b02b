"""Each server's process: ordered from a template, watched through its keeper, and noted on the board."""

import contextlib
import math
import os
import signal
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from time import monotonic

from poolmgr.config.codec import from_json
from poolmgr.core import snapshot
from poolmgr.core.domain import Domain
from poolmgr.core.model.server import LEAVING, NO_PROCESS, Exit, Phase, Server
from poolmgr.runtime import linux
from poolmgr.runtime.board import NO_ENTRY, Board, ServerEntry
from poolmgr.runtime.descendants import end_strays
from poolmgr.runtime.logs import output_path
from poolmgr.runtime.spawn_request import SpawnRequest
from poolmgr.supervisor.handles import DomainHandles
from poolmgr.supervisor.poller import Poller
from poolmgr.supervisor.processes.environment import environment
from poolmgr.supervisor.processes.templates import TemplateProcess, Templates
from poolmgr.supervisor.requests.listeners import Listeners
from poolmgr.supervisor.requests.server_connections import ServerConnection, ServerConnections

_COMMAND_READY = 0.5  # seconds that a COMMAND must stay up to count as started
_KILL_WAIT = 5.0  # seconds that a keeper has to kill its server, before it is killed itself
_ANSWER_WAIT = 3.0  # seconds that an adopted server has to show that its last request is over


@dataclass(eq=False)
class ServerProcess:
    server: Server
    seat: ServerEntry
    user: str | None = None  # whose own socket the process connects to
    template: TemplateProcess | None = None  # until its keeper has reported
    due: int | None = None  # a signal for the keeper, when it has
    keeper: int = 0
    pidfd: int | None = None
    pid: int | None = None
    notes: int = 0


class Processes:
    def __init__(
        self,
        domain: Domain,
        loop: Poller,
        handles: DomainHandles,
        board: Board,
        contacts: ServerConnections,
        listeners: Listeners,
    ) -> None:
        self._domain = domain
        self._loop = loop
        self._home = handles.directory
        self._board = board
        self._contacts = contacts
        self._listeners = listeners
        self.templates = Templates(loop, handles, self._settled)
        self.posts: dict[Server, ServerProcess] = {}
        self._ordered: dict[int, ServerProcess] = {}
        self._free: list[ServerEntry] = []

    def start(self, server: Server) -> None:
        post = self.posts.get(server) or self.posts.setdefault(server, ServerProcess(server, NO_ENTRY))
        if post.seat is NO_ENTRY:
            post.seat = self._take_seat()
        contact = self._contacts.add(ServerConnection(server, post.seat))
        entry, launch, settings = server.pool.entry, server.build.launch, self._domain.registry.settings
        post.user, post.due = None if server.pool.is_command else launch.user, None
        cleared = post.seat.clear()
        try:
            if not (self.remember(server) and cleared):
                raise OSError("the domain's board has no room for its record; see the save_failed event")
            address = self._listeners.address_for(post.user)
            post.template = self.templates.get(
                server.build, entry.name, lambda: environment(launch, self._home.config, address)
            )
        except (OSError, KeyError, ValueError) as error:
            ending = Exit(f"could not be started: {error}")
            self._domain.timers.set(post, 0, lambda post, now: self._ended(post, ending))
            return
        self._ordered[post.seat.number] = post
        output = output_path(settings.state_dir, entry.name)
        post.template.spawn(
            SpawnRequest(
                *(
                    post.seat.number,
                    launch,
                    settings.name,
                    entry.name,
                    entry.group,
                    entry.grpno,
                    server.srvid,
                ),
                *(contact.identity, contact.caller, address, output, settings.log_size),
            )
        )

    def signal(self, server: Server, number: int) -> None:
        """To its keeper."""
        post = self.posts[server]
        if post.pidfd is not None:
            linux.send_signal(post.pidfd, number)
            linux.send_signal(post.pidfd, signal.SIGCONT)
            if number == signal.SIGQUIT:
                self._domain.timers.set(post, monotonic() + _KILL_WAIT, self._kill_keeper)
        elif (template := post.template) is not None:
            post.due = number
            # A template that hangs, as in a PRELOAD import, would never report.
            unwanted = all(self._ordered[seat].server.phase in LEAVING for seat in template.pending)
            if number == signal.SIGQUIT or (unwanted and not template.loaded):
                template.kill()

    def resume_keepers(self) -> None:
        """Continue any keeper that a signal has stopped. This costs less than finding out which are."""
        for post in self.posts.values():
            if post.pidfd is not None:
                linux.send_signal(post.pidfd, signal.SIGCONT)

    def remember(self, server: Server) -> bool:
        """Returns whether the server's record was written."""
        post = self.posts[server]
        if server.phase is Phase.GONE:
            if self.posts.pop(server).seat is not NO_ENTRY:
                self._free.append(post.seat)
            return post.seat.record.write(None)
        contact = self._contacts.of.get(server)
        secrets = contact and [contact.identity, contact.caller]
        return post.seat.record.write(
            {"server": asdict(snapshot.ServerRecord.of(server)), "secrets": secrets, "user": post.user}
        )

    def pid_of(self, server: Server) -> int | None:
        return self.posts[server].pid

    def adopt(self, now: float) -> int:
        """Take over the last supervisor's servers. Returns how many still run."""
        for post in list(self._recall(now)):
            if post.server.phase in NO_PROCESS:
                continue
            if post.pidfd is None:
                self._keeper_ended(post)
            elif not post.server.pool.is_command:
                self._contacts.tell(post.server, "ping")
        return sum(post.pidfd is not None for post in self.posts.values())

    def _recall(self, now: float) -> Iterator[ServerProcess]:
        for seat in self._board.entries():
            saved = seat.record.read()
            memo = from_json(snapshot.ServerRecord, saved["server"]) if saved else None
            if memo is None or (server := snapshot.seat(self._domain, memo, now)) is None:
                seat.record.write(None)
                if not _kill_unknown(seat):
                    self._free.append(seat)
                continue
            post = self.posts[server] = ServerProcess(server, seat, saved["user"])
            kill_at = seat.kill_at.read() or math.inf
            if memo.phase not in NO_PROCESS:
                with contextlib.suppress(OSError, KeyError):
                    self._listeners.address_for(post.user)
                if seat.processes.read() is None:  # its keeper may yet write there, before it gives up
                    seat.record.write(None)
                    post.seat = self._take_seat()
                else:
                    self._watch(post)
                self._contacts.add(ServerConnection(server, post.seat, kill_at, *saved["secrets"] or ()))
            snapshot.resume(self._domain, server, memo, max(kill_at, now + _ANSWER_WAIT), now)
            if server in self.posts:
                self.remember(server)
                yield post

    def _take_seat(self) -> ServerEntry:
        if self._free:
            seat = self._free.pop()
            seat.clear()
            return seat
        return self._board.add_entry()

    def _settled(self, seat: int, ending: Exit | None) -> None:
        post = self._ordered.pop(seat)
        template, post.template, post.server.forked_at = post.template, None, monotonic()
        if ending is not None:
            if template is not None and template.loaded:  # a keeper that it forked may yet write there
                post.seat.record.write(None)
                post.seat = self._take_seat()
            self._ended(post, ending)
        elif not self._watch(post):
            self._keeper_ended(post)
        elif post.due is not None:
            self.signal(post.server, post.due)

    def _watch(self, post: ServerProcess) -> bool:
        if (processes := post.seat.processes.read()) is None:
            return False
        keeper, post.pid, post.notes = processes
        post.keeper, post.pidfd = keeper[0], linux.Process(*keeper).open()
        if post.pidfd is None:
            return False
        self._loop.add(post.pidfd, lambda: self._keeper_ended(post))
        if post.server.pool.is_command:
            self._domain.timers.set(post, monotonic() + _COMMAND_READY, self._command_is_up)
        return True

    def _command_is_up(self, post: ServerProcess, now: float) -> None:
        self._domain.ready(post.server, frozenset(), 1, now)

    def _kill_keeper(self, post: ServerProcess, now: float) -> None:
        if post.pidfd is not None:
            linux.send_signal(post.pidfd, signal.SIGKILL)

    def _keeper_ended(self, post: ServerProcess) -> None:
        if post.pidfd is not None:
            self._loop.remove(post.pidfd)
            os.close(post.pidfd)
        if ending := post.seat.exit.read():
            self._ended(post, Exit(**ending))
        elif post.keeper:
            end_strays(post.keeper, self._contacts.of[post.server].caller)
            self._ended(post, Exit("was killed along with its keeper process"))
        else:
            self._ended(post, Exit("was lost along with the last supervisor", blameless=True))

    def _ended(self, post: ServerProcess, ending: Exit) -> None:
        post.keeper, post.pidfd, post.pid = 0, None, None
        self._domain.timers.clear(post)
        self._contacts.remove(post.server)
        self._domain.exited(post.server, ending, monotonic())


def _kill_unknown(seat: ServerEntry) -> bool:
    """Kill a server that cannot be adopted because its pool was not saved. Returns whether there was one."""
    processes = seat.processes.read()
    if processes is None or (pidfd := linux.Process(*processes[0]).open()) is None:
        return False
    linux.send_signal(pidfd, signal.SIGQUIT)
    linux.send_signal(pidfd, signal.SIGCONT)
    os.close(pidfd)
    return True
