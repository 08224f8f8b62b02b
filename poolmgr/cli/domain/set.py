"""`poolmgr set` changes the size or the policy of a running pool."""

import click

from poolmgr.cli import options
from poolmgr.cli.output import echo_changes, warn
from poolmgr.client import admin
from poolmgr.config.tuning import parse_tuning
from poolmgr.runtime.directory import find


@options.examples("poolmgr set ORDERS MAX=20 HIGH=3 CREATE=500ms")
@click.command("set")
@click.argument("queue", shell_complete=options.complete_pools)
@click.argument("words", nargs=-1, required=True, metavar="KEY=VALUE...")
@options.config
@options.as_json
def command(queue: str, words: tuple[str, ...], config: str | None, as_json: bool) -> None:
    """Tune a running pool, without editing its file.

    The keys are MIN, MAX, MAXQUEUE, and either TARGETWAIT or the four fields of -p: LOW, TERMINATE, HIGH
    and CREATE. A value lasts until `shutdown`, or until a `reload` of a file that changes that key.
    """
    try:
        values = parse_tuning(words)
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    runtime_dir = find(config)
    changes = admin.request(runtime_dir, "set", name=queue, values=values)
    echo_changes(changes, as_json, f"{queue} has those values already")
    for tuned in admin.request(runtime_dir, "why", name=queue)[:1]:
        if tuned["meant_to_grow"] and tuned["cannot_grow"] and not tuned["depth"]:
            warn(f"warning: {queue} cannot grow: {tuned['cannot_grow']}")
