"""The bare ZeroMQ pattern: a REQ client, `zmq.proxy`, and two REP echo servers."""

import contextlib
import sys
import tempfile
from collections.abc import Iterator

import msgpack
import zmq

from bench.harness import running
from bench.peers import Echo, blocking


@contextlib.contextmanager
def proxy(*, packed: bool = False) -> Iterator[Echo]:
    """Start the proxy and its servers. `packed` is for large messages: it uses msgpack and avoids copies."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, contextlib.ExitStack() as stack:
        for role in ("proxy", *["packed" if packed else "echo"] * 2):
            stack.enter_context(running(sys.executable, "-m", "bench.peers.proxy", role, folder))
        context = stack.enter_context(zmq.Context())
        single, several = (stack.enter_context(context.socket(kind)) for kind in (zmq.REQ, zmq.DEALER))
        for socket in (single, several):
            socket.connect(f"ipc://{folder}/front")

        def call(payload: bytes) -> object:
            single.send(payload)
            return single.recv()

        def submit(payload: bytes) -> None:
            several.send(b"", zmq.SNDMORE)
            several.send(msgpack.packb(payload) if packed else payload, 0, not packed)

        def collect(_: None) -> object:
            several.recv()
            return msgpack.unpackb(several.recv(copy=False).buffer) if packed else several.recv()

        yield blocking(submit, collect, call)


def _serve(role: str, folder: str) -> None:
    context = zmq.Context()
    if role == "proxy":
        front, back = context.socket(zmq.ROUTER), context.socket(zmq.DEALER)
        front.bind(f"ipc://{folder}/front")
        back.bind(f"ipc://{folder}/back")
        zmq.proxy(front, back)
    server = context.socket(zmq.REP)
    server.connect(f"ipc://{folder}/back")
    while role == "packed":
        server.send(msgpack.packb(msgpack.unpackb(server.recv(copy=False).buffer)), copy=False)
    while True:
        server.send(server.recv())


if __name__ == "__main__":
    _serve(*sys.argv[1:])
