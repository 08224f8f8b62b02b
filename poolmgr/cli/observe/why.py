"""`poolmgr why` explains the size of a pool."""

from typing import Any

import click

from poolmgr.cli import options
from poolmgr.cli.output import counted, echo, echo_json, slots_in_use
from poolmgr.client import admin
from poolmgr.runtime.directory import find
from ubb.durations import format_duration


@options.examples("poolmgr why ORDERS")
@click.command("why")
@click.argument("queue", required=False, shell_complete=options.complete_pools)
@options.config
@options.as_json
def command(queue: str | None, config: str | None, as_json: bool) -> None:
    """Explain the size of a pool, and why it is not growing.

    QUEUE is the name of a queue or a server. Without it, every queue is explained.
    """
    queues = admin.request(find(config), "why", name=queue)
    if as_json:
        echo_json({"queues": queues})
    else:
        echo("\n\n".join(map(_explanation, queues)))


def _explanation(queue: dict[str, Any]) -> str:
    name = queue["name"] if queue["shared"] else f"{queue['name']} ({queue['entries'][0]})"
    size = f"{counted(queue['servers'], 'server')} (MIN={queue['min']}, MAX={queue['max']})"
    busy = f"{slots} slots in use" if (slots := slots_in_use(queue)) else f"{queue['busy']} busy"
    lines = [f"{name} has {size}, {busy}, and {queue['depth']} waiting"]
    if queue["command"]:
        lines = [f"{name} is one copy of a COMMAND, and has {counted(queue['servers'], 'server')}"]
    lines += [f"  {reason}" for reason in queue["reasons"]]
    if queue["history"]:
        lines.append("Lately:")
        for event in queue["history"]:
            lines.append(f"  {format_duration(event['ago'], narrow=True):>6} ago  {event['message']}")
    return "\n".join(lines)
