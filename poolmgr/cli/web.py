"""Runs the web server of `poolmgr console` or `poolmgr receiver`."""

import contextlib
import signal
import urllib.parse
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from poolmgr.cli.output import echo

if TYPE_CHECKING:
    from cheroot import wsgi

LOOPBACK = ("localhost", "127.0.0.1", "::1")


def address(text: str) -> tuple[str, int]:
    parts = urllib.parse.urlsplit(f"//{text}")
    if not parts.hostname or parts.port is None:
        raise ValueError(f"{text!r} is not HOST:PORT")
    return parts.hostname, parts.port


def serve(server: "wsgi.Server", greeting: str) -> None:
    """Serve until SIGINT or SIGTERM. The loop runs in a thread, since an interrupt inside it is unsafe."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), ThreadPoolExecutor(1) as thread:
        try:
            serving = thread.submit(server.serve)
            echo(greeting)
            serving.result()
        finally:
            server.stop()
