"""The template processes that servers are forked from: one for each environment, and each PRELOAD build."""

import contextlib
import json
import os
import resource
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import asdict, astuple
from typing import Any

from poolmgr.core.server import Build, Exit
from poolmgr.server.order import Order, Ties
from poolmgr.signals import describe
from poolmgr.supervisor.holdings import Holdings
from poolmgr.supervisor.loop import Loop
from poolmgr.supervisor.stream import Stream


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
        self.proven = False
        self._settled = settled
        self._account: str | None = None
        ours, theirs = socket.socketpair()
        ties = Ties(theirs.fileno(), holdings.fds.board, holdings.fds.lifeline, holdings.fds.roll)
        with theirs:
            self._process = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-m",
                    "poolmgr.server.template",
                    title,
                    str(os.getpid()),
                    json.dumps(asdict(ties)),
                ],
                pass_fds=astuple(ties),
                env=environment,
                start_new_session=True,
            )
        self.stream = Stream(loop, ours, self._receive, self._closed)
        with contextlib.suppress(OSError, ValueError):
            limits = holdings.open_files, resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.prlimit(self._process.pid, resource.RLIMIT_NOFILE, limits)

    def order(self, order: Order) -> None:
        self.pending.add(order.seat)
        self.stream.send(asdict(order))

    def kill(self) -> None:
        """Keepers have sessions of their own, and live on."""
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def _receive(self, message: dict[str, Any]) -> None:
        if "failed" in message:
            self._account = message["failed"]
        else:
            self.proven = True
            self.pending.discard(message["seat"])
            self._settled(message["seat"], None)

    def _closed(self) -> None:
        """A keeper holds the channel until it has reported, so no report can follow."""
        self.kill()
        status = self._process.wait()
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

    def get(self, build: Build, name: str, environment: Callable[[], Mapping[str, str]]) -> Template:
        template = self._templates.get(_key(build))
        if template is None or not template.stream.open:
            title = f"{self._holdings.home.name} template" + (f" of {name}" if build.launch.preload else "")
            template = Template(self._loop, self._holdings, title, environment(), self._settled)
            self._templates[_key(build)] = template
        return template

    def keep_only(self, builds: Iterable[Build]) -> None:
        for key in self._templates.keys() - set(map(_key, builds)):
            self._templates.pop(key).stream.close()
