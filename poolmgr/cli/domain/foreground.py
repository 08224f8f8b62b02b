"""`boot --foreground`: what a terminal, systemd or a container sees. The domain runs beneath it."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time

from poolmgr.cli.observe.log_reader import LogReader
from poolmgr.cli.output import echo
from poolmgr.supervisor.bootstrap import BootHandle

_LOOK = 0.2


class Foreground:
    def __init__(self, launch: BootHandle, journal: LogReader) -> None:
        self._launch = launch
        self._journal = journal
        self._reload_asked = False
        self._reload: subprocess.Popen[bytes] | None = None
        signal.signal(signal.SIGHUP, self._hung_up)

    def follow(self) -> None:
        """From the end of the boot to the end of the domain."""
        _notify("READY=1")
        while not self._launch.ended(_LOOK):
            self.tend()
        self.tend()

    def tend(self) -> None:
        for record in self._journal.read():
            with contextlib.suppress(OSError):  # the domain must not fall with whoever was reading
                echo(record.text)
        if self._reload is not None and self._reload.poll() is not None:
            self._reload = None
            _notify("READY=1")
        if self._reload_asked and self._reload is None and self._launch.booted:
            self._reload_asked = False
            _notify(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")
            command = [sys.executable, "-P", "-m", "poolmgr", "reload", "-c", self._launch.home.config]
            self._reload = subprocess.Popen(command)
        with contextlib.suppress(ChildProcessError):  # as pid 1, every orphan is ours
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass

    def _hung_up(self, *_: object) -> None:
        self._reload_asked = True


def _notify(state: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
            systemd.sendto(state.encode(), "\0" + address[1:] if address.startswith("@") else address)
