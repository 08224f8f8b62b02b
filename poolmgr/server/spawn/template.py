"""A process that has imported the runtime, and under PRELOAD the program too, and forks a server on request.

It opens no ZeroMQ context, since libzmq does not survive a fork.
"""

import gc
import io
import json
import os
import signal
import socket
import sys
from dataclasses import astuple
from typing import NoReturn

import poolmgr.client.blocking  # noqa: F401  (shared by every server that calls another)
from poolmgr.config.codec import from_json
from poolmgr.runtime import linux
from poolmgr.runtime.process import set_title
from poolmgr.runtime.spawn_request import InheritedFds, SpawnRequest
from poolmgr.server import exiting
from poolmgr.server.spawn import child, keeper
from poolmgr.server.spawn.preload import Preloaded, start_import_keeper
from poolmgr.wire.json_lines import line, messages


class Template:
    def __init__(self, ties: InheritedFds) -> None:
        self._ties = ties
        self._channel = socket.socket(fileno=ties.channel)
        self._held = list(astuple(ties))  # descriptors that keepers inherit, and the application must not
        self._preloaded: Preloaded | None = None
        self._loaded = self._forking = False
        self._on_child = signal.getsignal(signal.SIGCHLD)

    def run(self) -> NoReturn:
        orders = messages(self._channel)
        for message in orders:
            if "exit" in message:  # its last server has gone, so the import's exit handlers can run
                signal.signal(signal.SIGCHLD, self._on_child)
                if self._preloaded is not None:
                    self._preloaded.release()
                exiting.leave(0)
            order = from_json(SpawnRequest, message)
            if not self._loaded:
                self._load(order)
            if self._preloaded is not None:
                self._preloaded.flush()
            gc.freeze()  # or a collection in a server would touch, and so copy, every shared page
            self._forking = True
            if os.fork() == 0:
                orders.close()
                self._become_server(order)
            self._forking = False
        os._exit(0)

    def _load(self, order: SpawnRequest) -> None:
        if order.launch.preload:
            self._held.append(start_import_keeper(order, self._ties))
            os.register_at_fork(after_in_child=self._close_in_helper)
            try:
                self._preloaded = Preloaded(order.launch)
            except BaseException as error:
                account = child.explain(error)
                exiting.say(account)
                self._channel.sendall(line({"failed": account}))
                os._exit(1)
        self._on_child = signal.signal(signal.SIGCHLD, signal.SIG_IGN) or signal.SIG_DFL  # reaps the keepers
        self._loaded = True
        self._channel.sendall(line({"loaded": True}))

    def _close_in_helper(self) -> None:
        """A process that the import forks must not hold the domain's locks and pipes."""
        if not self._forking:
            self._close_held()

    def _close_held(self) -> None:
        self._channel.detach()
        while self._held:
            os.close(self._held.pop())

    def _become_server(self, order: SpawnRequest) -> NoReturn:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        notes, files = keeper.fork_server(order, self._ties)
        self._close_held()
        signal.signal(signal.SIGCHLD, self._on_child)
        child.live(order, notes, files, self._preloaded)


def main() -> NoReturn:
    """Takes its title, the supervisor's pid and its ties as arguments."""
    exiting.watch_forks()
    title, supervisor, ties = sys.argv[1], int(sys.argv[2]), InheritedFds(**json.loads(sys.argv[3]))
    linux.die_with_parent(supervisor)
    for fd in astuple(ties):
        os.set_inheritable(fd, False)
    set_title(title)
    assert isinstance(sys.stdout, io.TextIOWrapper)
    sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")
    Template(ties).run()
