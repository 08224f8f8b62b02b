"""`poolmgr publish` publishes an event."""

import click

from poolmgr.cli import options
from poolmgr.cli.data import read_data


@options.examples("poolmgr publish prices.changed", "poolmgr publish order.created '{\"id\": 17}' --json")
@click.command("publish")
@click.argument("event")
@click.argument("data", required=False)
@options.target
@click.option("--json", "as_json", is_flag=True, help="DATA is JSON.")
def command(
    event: str, data: str | None, config: str | None, key: str | None, server_key: str | None, as_json: bool
) -> None:
    """Publish an event to its subscribers.

    DATA is sent as text. A dash reads it from standard input. Without it, the subscribers get None.
    """
    from poolmgr.client.blocking import Client

    try:
        with Client(config, key=key, server_key=server_key) as client:
            client.publish(event, read_data(data, as_json))
    except (ValueError, TypeError, RecursionError) as error:
        raise click.UsageError(str(error)) from None
