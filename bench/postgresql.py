"""A temporary PostgreSQL server on loopback, for the benchmarks and the tests."""

import contextlib
import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import psutil
import psycopg

from bench.programs import find

PASSWORD = "correct-horse"
_TIMEOUT = 60


def programs() -> str:
    """Return the folder of PostgreSQL's programs."""
    return os.path.dirname(os.path.realpath(find("initdb")))


class Postgresql:
    def __init__(self, parent: str = "/tmp", *, fsync: bool, port: int = 0) -> None:
        self._programs = programs()
        self._fsync = fsync
        self._numbers = itertools.count()
        self._folder = Path(tempfile.mkdtemp(prefix="pm-pg-", dir=parent))
        self._popen_options: dict[str, Any] = {"cwd": "/"}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            self._popen_options["user"] = "nobody"
            shutil.chown(self._folder, "nobody")
        with socket.create_server(("127.0.0.1", port)) as listener:  # Port 0 picks a free one.
            self._port = listener.getsockname()[1]
        (self._folder / "password").write_text(PASSWORD)
        settings = ["-U", "poolmgr", "-A", "md5", f"--pwfile={self._folder}/password"]
        settings += ["-E", "UTF8", "--no-locale"]
        command = [f"{self._programs}/initdb", "-N", *settings, f"{self._folder}/data"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **self._popen_options)
        self.start()

    def url(self, name: str) -> str:
        return f"postgresql://poolmgr:{PASSWORD}@127.0.0.1:{self._port}/{name}"

    def create(self, encoding: str = "UTF8") -> str:
        """Create a database, and return its URL."""
        name = f"db{next(self._numbers)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} TEMPLATE template0 ENCODING '{encoding}'")
        return self.url(name)

    def start(self) -> None:
        settings = ["-h", "127.0.0.1", "-p", str(self._port), "-k", "", *["-F"] * (not self._fsync)]
        with (self._folder / "log").open("a") as log:
            command = [f"{self._programs}/postgres", "-D", f"{self._folder}/data", *settings]
            self._server = subprocess.Popen(command, stdout=log, stderr=log, **self._popen_options)
        until = time.monotonic() + _TIMEOUT
        while self._server.poll() is None and time.monotonic() < until:
            with contextlib.suppress(psycopg.OperationalError), psycopg.connect(self.url("postgres")):
                return
            time.sleep(0.01)
        raise RuntimeError((self._folder / "log").read_text())

    def crash(self) -> None:
        """End every process at once, so that anything not yet written is lost."""
        children = psutil.Process(self._server.pid).children()
        self._server.send_signal(signal.SIGQUIT)
        self._server.wait(_TIMEOUT)
        psutil.wait_procs(children, _TIMEOUT)

    def close(self) -> None:
        if self._server.poll() is None:
            self.crash()
        shutil.rmtree(self._folder)


@contextlib.contextmanager
def stores() -> Iterator[tuple[Path, dict[str, Callable[[], str]]]]:
    """Yield a folder, and a function that creates a database for each kind of store.

    They are under /var/tmp, because /tmp may not be on a disk.
    """
    with (
        tempfile.TemporaryDirectory(dir="/var/tmp") as folder,
        contextlib.closing(Postgresql("/var/tmp", fsync=True)) as server,
    ):
        sqlite = {"SQLite": lambda: f"sqlite:///{tempfile.mkdtemp(dir=folder)}/store.db"}
        yield Path(folder), sqlite | {"PostgreSQL": server.create}
