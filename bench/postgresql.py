"""A PostgreSQL server of its own, on loopback, for the benchmark and the tests."""

import contextlib
import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil
import psycopg

from bench.programs import find

PASSWORD = "correct-horse"
_LIMIT = 60


def programs() -> str:
    """The folder of PostgreSQL's programs."""
    return os.path.dirname(os.path.realpath(find("initdb")))


class Postgresql:
    def __init__(self, parent: str = "/tmp", *, fsync: bool) -> None:
        self._programs = programs()
        self._fsync = fsync
        self._numbers = itertools.count()
        self._folder = Path(tempfile.mkdtemp(prefix="pm-pg-", dir=parent))
        self._as: dict[str, Any] = {"cwd": "/"}
        if os.geteuid() == 0:  # it refuses to run as root
            self._as["user"] = "nobody"
            shutil.chown(self._folder, "nobody")
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self._port = listener.getsockname()[1]
        (self._folder / "password").write_text(PASSWORD)
        settings = [
            "-U",
            "poolmgr",
            "-A",
            "md5",
            f"--pwfile={self._folder}/password",
            "-E",
            "UTF8",
            "--no-locale",
        ]
        command = [f"{self._programs}/initdb", "-N", *settings, f"{self._folder}/data"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **self._as)
        self.start()

    def url(self, name: str) -> str:
        return f"postgresql://poolmgr:{PASSWORD}@127.0.0.1:{self._port}/{name}"

    def create(self, encoding: str = "UTF8") -> str:
        """The address of a new database."""
        name = f"db{next(self._numbers)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} TEMPLATE template0 ENCODING '{encoding}'")
        return self.url(name)

    def start(self) -> None:
        settings = ["-h", "127.0.0.1", "-p", str(self._port), "-k", "", *["-F"] * (not self._fsync)]
        with (self._folder / "log").open("a") as log:
            command = [f"{self._programs}/postgres", "-D", f"{self._folder}/data", *settings]
            self._server = subprocess.Popen(command, stdout=log, stderr=log, **self._as)
        until = time.monotonic() + _LIMIT
        while self._server.poll() is None and time.monotonic() < until:
            with contextlib.suppress(psycopg.OperationalError), psycopg.connect(self.url("postgres")):
                return
            time.sleep(0.01)
        raise RuntimeError((self._folder / "log").read_text())

    def crash(self) -> None:
        """Every process ends at once, and what was not yet written is lost."""
        children = psutil.Process(self._server.pid).children()
        self._server.send_signal(signal.SIGQUIT)
        self._server.wait(_LIMIT)
        psutil.wait_procs(children, _LIMIT)

    def close(self) -> None:
        if self._server.poll() is None:
            self.crash()
        shutil.rmtree(self._folder)
