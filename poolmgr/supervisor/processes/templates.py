"""The template processes that servers are forked from: one for each environment, and each PRELOAD build."""

import json
import os
import signal
import socket
import subprocess
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import asdict, astuple
from time import monotonic
from typing import Any

from poolmgr.core.model.server import Exit, Revision
from poolmgr.runtime import linux, start
from poolmgr.runtime.process import describe
from poolmgr.runtime.spawn_request import InheritedFds, SpawnRequest
from poolmgr.supervisor.handles import DomainHandles
from poolmgr.supervisor.poller import JsonLineStream, Poller
from poolmgr.supervisor.processes.environment import limit_open_files

_EXIT_WAIT = 3.0  # seconds for the exit handlers of a PRELOAD import


def _key(build: Revision) -> Hashable:
    launch = build.launch
    return build if launch.preload else (launch.environment, launch.user, launch.kind == "command")


class TemplateProcess:
    """`settled` hears of each order once: with None when its keeper is up, else with why there is none."""

    def __init__(
        self,
        loop: Poller,
        handles: DomainHandles,
        title: str,
        environment: Mapping[str, str],
        settled: Callable[[int, Exit | None], None],
    ) -> None:
        self.pending: set[int] = set()  # seats
        self.loaded = False  # it has begun to fork keepers
        self._loop = loop
        self._settled = settled
        self._account: str | None = None
        self._preloads = False
        ours, theirs = socket.socketpair()
        ties = InheritedFds(theirs.fileno(), handles.fds.board, handles.fds.liveness_pipe, handles.fds.roll)
        with theirs:
            self._process = subprocess.Popen(
                start.command(
                    "poolmgr.server.spawn.template", title, str(os.getpid()), json.dumps(asdict(ties))
                ),
                pass_fds=astuple(ties),
                env=environment,
                start_new_session=True,
            )
        self._pidfd = linux.watch_child(self._process.pid)
        loop.add(self._pidfd, self._ended)
        self._stream = JsonLineStream(loop, ours, self._receive, self._channel_closed)
        self._retiring = False
        limit_open_files(self._process.pid, handles.open_files)

    @property
    def running(self) -> bool:
        return self._process.returncode is None

    @property
    def usable(self) -> bool:
        return self._stream.open and not linux.readable(self._pidfd, 0)

    def order(self, order: SpawnRequest) -> None:
        self.pending.add(order.seat)
        self._preloads = order.launch.preload
        self._stream.send(asdict(order))
        self.resume()

    def resume(self) -> None:
        """Continue the template, and the processes of its import, if a signal has stopped them."""
        if self.running:  # it has not been waited for, so the id is still its own
            os.killpg(self._process.pid, signal.SIGCONT)

    def kill(self) -> None:
        """Keepers live on, and so do the helpers of its import for as long as a server may use them."""
        if self.running:
            linux.send_signal(self._pidfd, signal.SIGKILL)

    def retire(self) -> None:
        """Ask the template to exit, now that it has no server."""
        if self._preloads and self.loaded:
            self._retiring = True
            self._stream.send({"exit": True})
            self._stream.flush()
            self.resume()
        else:
            self.kill()

    def wait(self, until: float) -> None:
        if self.running:
            linux.readable(self._pidfd, max(0, until - monotonic()))

    def _receive(self, message: dict[str, Any]) -> None:
        if "failed" in message:
            self._account = message["failed"]
        elif "loaded" in message:
            self.loaded = True
        else:
            self.pending.discard(message["seat"])
            self._settled(message["seat"], None)

    def _channel_closed(self) -> None:
        if not self._retiring:
            self.kill()

    def _ended(self) -> None:
        self._loop.remove(self._pidfd)
        os.close(self._pidfd)
        status = self._process.wait()
        self._stream.finish()  # a keeper that reports after this gets an error, and gives up
        if self._account is None:
            ending = Exit(f"lost its template process, which {describe(status)}")
        else:
            ending = Exit("failed to load", self._account)
        while self.pending:
            self._settled(self.pending.pop(), ending)


class Templates:
    def __init__(
        self, loop: Poller, handles: DomainHandles, settled: Callable[[int, Exit | None], None]
    ) -> None:
        self._loop = loop
        self._handles = handles
        self._settled = settled
        self._templates: dict[Hashable, TemplateProcess] = {}
        self._retired: dict[TemplateProcess, float] = {}  # when each is to be killed

    def get(
        self, build: Revision, name: str, environment: Callable[[], Mapping[str, str]]
    ) -> TemplateProcess:
        template = self._templates.get(_key(build))
        if template is None or not (template.running and template.usable):
            title = f"{self._handles.home.name} template" + (f" of {name}" if build.launch.preload else "")
            template = TemplateProcess(self._loop, self._handles, title, environment(), self._settled)
            self._templates[_key(build)] = template
        return template

    def keep_only(self, builds: Iterable[Revision]) -> None:
        """Call this every second."""
        for key in self._templates.keys() - set(map(_key, builds)):
            template = self._templates.pop(key)
            template.retire()
            self._retired[template] = monotonic() + _EXIT_WAIT
        self._retired = {template: at for template, at in self._retired.items() if template.running}
        for template, kill_at in self._retired.items():
            if monotonic() >= kill_at:
                template.kill()
        for template in self._templates.values():
            template.resume()

    def close(self) -> None:
        self.keep_only([])
        for template, kill_at in self._retired.items():
            template.wait(kill_at)
            template.kill()
