"""Runs the RCMD of a crashed server, at the same time as its restart."""

import contextlib
import os
import pwd
import signal
import subprocess
from typing import Any

from poolmgr.core.shell import ServerView
from poolmgr.runtime import linux
from poolmgr.runtime.events import Events
from poolmgr.runtime.process import describe
from poolmgr.server.spawn.output import Pipes, output_pipe
from poolmgr.supervisor.handles import DomainHandles
from poolmgr.supervisor.poller import Poller
from poolmgr.supervisor.processes.environment import environment, limit_open_files


class RestartCommands:
    def __init__(self, poller: Poller, handles: DomainHandles, events: Events) -> None:
        self._poller = poller
        self._handles = handles
        self._events = events
        self._running: dict[ServerView, subprocess.Popen[bytes]] = {}

    def run(self, server: ServerView) -> None:
        entry, directory = server.entry, self._handles.directory
        if not entry.restart.command:
            return
        if server in self._running:
            self._report(server, "is still running from the last restart, and is not run again")
            return
        try:
            with open(self._log_pipe(entry.launch.user), "wb") as output:
                process = subprocess.Popen(
                    [*entry.restart.command, str(entry.grpno), str(server.srvid)],
                    cwd=entry.launch.appdir,
                    env=environment(entry.launch, server.each_value, directory.config, directory.address),
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                    **_as_user(entry.launch.user),
                )
            limit_open_files(process.pid, self._handles.open_files)
            pidfd = linux.watch_child(process.pid)
        except (OSError, KeyError, ValueError) as error:
            self._report(server, f"could not be run: {error}")
            return

        def on_exit() -> None:
            self._poller.remove(pidfd)
            os.close(pidfd)
            del self._running[server]
            if status := process.wait():
                self._report(server, describe(status))

        self._running[server] = process
        self._poller.add(pidfd, on_exit)

    def close(self) -> None:
        for process in self._running.values():
            with contextlib.suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)

    def _log_pipe(self, user: str | None) -> int:
        """Return a pipe to the supervisor's log. Given the file itself, `> /dev/stderr` would erase it."""
        read, write = output_pipe(user)
        pipes = Pipes({read: _log})

        def copy() -> None:
            if not pipes.copy(read):
                self._poller.remove(read)
                os.close(read)

        self._poller.add(read, copy)
        return write

    def _report(self, server: ServerView, text: str) -> None:
        self._events.log("warning", "rcmd", f"the RCMD of {server} {text}", server=server.entry.name)


def _log(data: bytes) -> None:
    with contextlib.suppress(OSError):
        os.write(2, data)


def _as_user(user: str | None) -> dict[str, Any]:
    account = None if user is None else pwd.getpwnam(user)
    if account is None or account.pw_uid == os.geteuid():
        return {}
    groups = os.getgrouplist(account.pw_name, account.pw_gid)
    return {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": groups}
