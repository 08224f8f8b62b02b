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

from poolmgr import linux, start
from poolmgr.core.server import Build, Exit
from poolmgr.server.order import Order, Ties
from poolmgr.signals import describe
from poolmgr.supervisor.holdings import Holdings
from poolmgr.supervisor.loop import Loop
from poolmgr.supervisor.stream import Stream
from poolmgr.supervisor.surroundings import limit_open_files

_EXIT_WAIT = 3.0  # seconds for the exit handlers of a PRELOAD import


def _key(build: Build) -> Hashable:
    launch = build.launch
    return build if launch.preload else (launch.environment, launch.user, launch.kind == "command")


class Template:
    """`settled` hears of each order once: with None when its keeper is up, else with why there is none."""

    def __init__(
        self,
        loop: Loop,
        holdings: Holdings,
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
        ties = Ties(theirs.fileno(), holdings.fds.board, holdings.fds.lifeline, holdings.fds.roll)
        with theirs:
            self._process = subprocess.Popen(
                start.command("poolmgr.server.template", title, str(os.getpid()), json.dumps(asdict(ties))),
                pass_fds=astuple(ties),
                env=environment,
                start_new_session=True,
            )
        self._pidfd = linux.watch_child(self._process.pid)
        loop.add(self._pidfd, self._ended)
        self._stream = Stream(loop, ours, self._receive, self._channel_closed)
        self._retiring = False
        limit_open_files(self._process.pid, holdings.open_files)

    @property
    def running(self) -> bool:
        return self._process.returncode is None

    @property
    def usable(self) -> bool:
        return self._stream.open and not linux.readable(self._pidfd, 0)

    def order(self, order: Order) -> None:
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
    def __init__(self, loop: Loop, holdings: Holdings, settled: Callable[[int, Exit | None], None]) -> None:
        self._loop = loop
        self._holdings = holdings
        self._settled = settled
        self._templates: dict[Hashable, Template] = {}
        self._retired: dict[Template, float] = {}  # when each is to be killed

    def get(self, build: Build, name: str, environment: Callable[[], Mapping[str, str]]) -> Template:
        template = self._templates.get(_key(build))
        if template is None or not (template.running and template.usable):
            title = f"{self._holdings.home.name} template" + (f" of {name}" if build.launch.preload else "")
            template = Template(self._loop, self._holdings, title, environment(), self._settled)
            self._templates[_key(build)] = template
        return template

    def keep_only(self, builds: Iterable[Build]) -> None:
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
