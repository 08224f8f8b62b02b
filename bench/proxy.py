"""The bare ZeroMQ pattern: a REQ client, `zmq.proxy`, and two REP echo servers."""

import contextlib
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator

import zmq


@contextlib.contextmanager
def proxied() -> Iterator[Callable[[bytes], object]]:
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, contextlib.ExitStack() as stack:
        for role in ("proxy", "echo", "echo"):
            command = [sys.executable, "-m", "bench.proxy", role, folder]
            process = stack.enter_context(subprocess.Popen(command))
            stack.callback(process.kill)
        client = stack.enter_context(zmq.Context().socket(zmq.REQ))
        client.connect(f"ipc://{folder}/front")

        def call(data: bytes) -> object:
            client.send(data)
            return client.recv()

        yield call


def _main(role: str, folder: str) -> None:
    context = zmq.Context()
    if role == "proxy":
        front, back = context.socket(zmq.ROUTER), context.socket(zmq.DEALER)
        front.bind(f"ipc://{folder}/front")
        back.bind(f"ipc://{folder}/back")
        zmq.proxy(front, back)
    server = context.socket(zmq.REP)
    server.connect(f"ipc://{folder}/back")
    while True:
        server.send(server.recv())


if __name__ == "__main__":
    _main(*sys.argv[1:])
