"""`poolmgr receiver` runs the web server of a report node."""

import click

from poolmgr.batch.definitions import look_up
from poolmgr.cli import options
from poolmgr.cli.batch.locating import batch_file, definitions_of
from poolmgr.cli.output import warn
from poolmgr.cli.web import LOOPBACK, address, serve


@options.examples("poolmgr receiver Web --batch batch.yaml --listen 0.0.0.0:8443")
@click.command("receiver")
@click.argument("node")
@click.option("--listen", type=address, metavar="HOST:PORT", help="Default: the node's own host and port.")
@batch_file
def command(file: str, node: str, listen: tuple[str, int] | None) -> None:
    """Run a web server that receives and shows batch reports.

    NODE is a report node of the batch file. The server needs no database. It stays in the foreground, so
    run it as a COMMAND of a domain.
    """
    from poolmgr.batch.delivery import receiver

    report_node = look_up("report node", node, definitions_of(file).report_nodes)
    host, port = listen or (report_node.host, report_node.port)
    if host not in LOOPBACK and not report_node.password:
        warn(f"warning: {node} has no password, so whoever can reach it can post and read reports")
    serve(receiver.server(report_node, host, port), f"receiving into {report_node.path}, on {host}:{port}")
