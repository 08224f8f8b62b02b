"""`poolmgr restart` replaces running servers, so that they load new code."""

import click

from poolmgr.cli import options
from poolmgr.cli.output import echo_changes
from poolmgr.client import admin
from poolmgr.runtime.directory import find


@options.examples("poolmgr restart shop")
@click.command("restart")
@click.argument("name", shell_complete=options.complete_pools)
@options.config
@options.as_json
def command(name: str, config: str | None, as_json: bool) -> None:
    """Restart servers one by one with new code, and start dead ones.

    NAME is a server or a queue. Each replacement is ready before the old server stops; if one
    cannot start, the old servers keep running.
    """
    changes = admin.request(find(config), "restart", name=name)
    echo_changes(changes, as_json, f"{name} has no server running; the next one gets the new code")
