"""Runs a nats-server on loopback, for the demonstration, the benchmarks and the tests."""

import contextlib
import json
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from poolmgr.errors import Error

_START_LIMIT = 20.0


@contextlib.contextmanager
def nats_server(program: str, *options: str, port: int = -1) -> Iterator[str]:
    """Give the server's URL, and kill it at the end. Without `port`, it takes a free one."""
    with tempfile.TemporaryDirectory() as folder:
        command = program, "-a", "127.0.0.1", "-p", str(port), "--ports_file_dir", folder, *options
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
            try:
                until = time.monotonic() + _START_LIMIT
                while not (ports := "".join(file.read_text() for file in Path(folder).iterdir())):
                    if server.poll() is not None or time.monotonic() > until:
                        raise Error("nats-server did not start")
                    time.sleep(0.01)
                yield json.loads(ports)["nats"][0]
            finally:
                server.kill()
