"""`poolmgr receiver`."""

import contextlib
import signal
import urllib.parse

import click

from poolmgr.cli.batch.locating import batch_file
from poolmgr.cli.terminal import say, warn

_LOOPBACK = ("localhost", "127.0.0.1", "::1")


def _address(text: str) -> tuple[str, int]:
    parts = urllib.parse.urlsplit(f"//{text}")
    if not parts.hostname or parts.port is None:
        raise ValueError(f"{text!r} is not HOST:PORT")
    return parts.hostname, parts.port


@click.command("receiver")
@click.argument("node")
@click.option("--listen", type=_address, metavar="HOST:PORT", help="Default: the node's own host and port.")
@batch_file
def command(file: str, node: str, listen: tuple[str, int] | None) -> None:
    """Be the web server of a report node: take its uploads, and show them.

    It stays in the foreground, so run it as a COMMAND of a domain. It needs no database.

    \b
    Example:
      poolmgr receiver Web --batch batch.yaml --listen 0.0.0.0:8443
    """
    from poolmgr.batch.definitions.file import read
    from poolmgr.batch.reports import receiver
    from poolmgr.batch.store.orders import named

    chosen = named("report node", node, read(file).report_nodes)
    host, port = listen or (chosen.host, chosen.port)
    if host not in _LOOPBACK and not chosen.password:
        warn(f"warning: {node} has no password, so whoever can reach it can post and read reports")
    server = receiver.server(chosen, host, port)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        try:
            say(f"receiving into {chosen.path}, on {host}:{port}")
            server.serve()
        finally:
            server.stop()
