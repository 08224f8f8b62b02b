"""A folder with an application in it, and the real `poolmgr` command to run it with."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

import psutil
import pytest

import poolmgr
from poolmgr.client import admin
from poolmgr.runtime.directory import directories_in

REPOSITORY = Path(__file__).parents[2]
LAB = Path(__file__).with_name("lab.py")
POOLMGR = [sys.executable, "-P", "-m", "poolmgr"]


def wait_for(condition, limit=30):
    """The condition's first true value."""
    began = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - began
        assert waited < limit, f"still false after {limit} s"
        time.sleep(min(0.01 + waited / 20, 0.05))  # asking often takes the CPU from what is awaited
    return value


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    wait_for(lambda: not alive(pid))


def failure(action, *args, **terms):
    """The CallError that it raises."""
    with pytest.raises(poolmgr.CallError) as caught:
        action(*args, **terms)
    return caught.value


def verdict(action, *args, **terms):
    error = failure(action, *args, **terms)
    return error.code, error.outcome


class DomainFolder:
    """Every process that it starts inherits POOLMGR_RUNTIME_DIR, which is how `close` finds leftovers."""

    def __init__(self, transport=None):
        self.transport = transport
        self.root = Path(tempfile.mkdtemp(prefix="pm-", dir="/tmp"))
        self.root.chmod(0o755)
        self.folder = self.root / "app"
        self.folder.mkdir()
        self.file = self.folder / "app.ubb"
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("POOLMGR_")}
        self.env = inherited | {"POOLMGR_RUNTIME_DIR": str(self.root)}
        self.program = POOLMGR  # what `run` and `start` run
        self._clients = []
        self._children = []
        shutil.copy(LAB, self.folder)

    def write(self, name, text=""):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return path

    def edit(self, name, old, new):
        text = (self.folder / name).read_text()
        assert old in text
        (self.folder / name).write_text(text.replace(old, new))

    def configure(self, servers, resources="", services=""):
        resources = textwrap.dedent(resources) + (f"\nTRANSPORT {self.transport}" if self.transport else "")
        sections = {"RESOURCES": resources, "SERVERS": servers, "SERVICES": services}
        self.write(
            "app.ubb", "".join(f"*{name}\n{textwrap.dedent(text)}\n" for name, text in sections.items())
        )

    def boot(self, servers, resources="", services=""):
        self.configure(servers, resources, services)
        self.run("boot", "app.ubb")
        return self.client()

    def run(self, *args, status=0, **options):
        options = {"cwd": self.folder, "env": self.env, "text": True} | options
        result = subprocess.run([*self.program, *map(str, args)], capture_output=True, timeout=60, **options)
        assert result.returncode == status, f"{result.stdout}{result.stderr}"
        assert "poolmgr/cli/" not in str(result.stderr)
        return result

    def start(self, *args, program=None, **options):
        """In the background."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        options = {"cwd": self.folder, "env": self.env, "text": True, **pipes} | options
        self._children.append(subprocess.Popen([*(program or self.program), *map(str, args)], **options))
        return self._children[-1]

    def python(self, *args, **options):
        return self.start(*args, program=[sys.executable], **options)

    def client(self, target=None, **keys):
        self._clients.append(poolmgr.Client(target or self.home.address, **keys))
        return self._clients[-1]

    @property
    def homes(self):
        return [
            home
            for home in directories_in(self.root / f"poolmgr-{os.geteuid()}", os.geteuid())
            if home.is_running()
        ]

    @property
    def home(self):
        (home,) = wait_for(lambda: self.homes)
        return home

    def status(self):
        """What `status --json` prints, without the cost of a new process."""
        return admin.request(self.home, "status")

    def queue(self, name="Q"):
        return next(queue for queue in self.status()["queues"] if queue["name"] == name)

    def servers(self, **wanted):
        return [server for server in self.status()["servers"] if wanted.items() <= server.items()]

    def pids(self, **wanted):
        return sorted(server["pid"] for server in self.servers(**wanted) if server["pid"])

    def settled(self, count):
        """Waits for there to be this many servers, all idle. Returns their pids."""
        wait_for(lambda: [server["state"] for server in self.servers()] == ["idle"] * count)
        return self.pids()

    def events(self, *kinds):
        lines = (self.folder / ".poolmgr/app/events.jsonl").read_text().split("\n")[:-1]
        return [event for event in map(json.loads, lines) if not kinds or event["event"] in kinds]

    def journal(self, kind="ran"):
        """The names that lab.py has noted."""
        path = self.folder / "journal"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [words[1] for words in map(str.split, lines) if words[0] == kind]

    def hold(self, client, *gates, service="HOLD"):
        """Occupies a server with each, until `write(gate)`."""
        before = len(self.journal())
        pending = [client.submit(service, gate) for gate in gates]
        wait_for(lambda: len(self.journal()) >= before + len(gates))
        return pending

    def processes(self, **environment):
        wanted = {"POOLMGR_RUNTIME_DIR": str(self.root)} | environment
        entries, found = {f"{key}={value}".encode() for key, value in wanted.items()}, []
        for pid in psutil.pids():
            with contextlib.suppress(psutil.Error, OSError), open(f"/proc/{pid}/environ", "rb", 0) as file:
                if entries.issubset(file.read().split(b"\0")):  # psutil parses this too slowly for polling
                    found.append(psutil.Process(pid))
        return found

    def kill_everything(self):
        """As a power cut would: no process sees another die."""
        while processes := self.processes():
            for end in (psutil.Process.suspend, psutil.Process.kill):
                for process in processes:
                    with contextlib.suppress(psutil.Error):
                        end(process)

    def close(self):
        try:
            for client in self._clients:
                client.close()
            for home in self.homes:
                admin.send_nowait(home, {"command": "shutdown", "wait": 0})
            wait_for(lambda: not self.processes(), 15)
            errors = "".join(log.read_text() for log in self.root.glob("**/supervisor.log") if log.is_file())
            assert "Traceback" not in errors, errors
        finally:
            for process in self.processes():
                with contextlib.suppress(psutil.Error):
                    process.kill()
            for child in self._children:
                child.communicate()
            shutil.rmtree(self.root)
