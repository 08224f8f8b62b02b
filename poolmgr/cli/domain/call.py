"""`poolmgr call` calls a service and prints its reply."""

import sys
from typing import Any

import click

from poolmgr.cli import options
from poolmgr.cli.data import as_plain, read_data, to_json
from poolmgr.cli.output import echo
from poolmgr.client.admin import server_traceback
from poolmgr.errors import CallError, Code, Outcome, Refused


@options.examples("poolmgr call TOUPPER hello", 'poolmgr call ORDER \'{"item": "tea"}\' --json')
@click.command("call")
@click.argument("service", shell_complete=options.complete_services)
@click.argument("data", required=False)
@options.target
@options.duration("-t", "--timeout", help="The longest wait for a reply or an item. Default: BLOCKTIME.")
@click.option("--priority", type=click.IntRange(1, 100), help="Higher runs first. Default: PRIO.")
@click.option("--route", metavar="VALUE", help="The value of the service's *ROUTING field.")
@click.option("--traceparent", metavar="VALUE", help="A W3C trace context to send with the request.")
@click.option("--json", "as_json", is_flag=True, help="DATA and the reply are JSON.")
def command(
    service: str,
    data: str | None,
    config: str | None,
    traceparent: str | None,
    key: str | None,
    server_key: str | None,
    as_json: bool,
    **call_options: Any,
) -> None:
    """Call a service, and print its reply.

    DATA is sent as text. A dash reads it from standard input. Without it, the service gets None.
    A stream's items are printed as they come, one to a line.
    """
    from poolmgr.client.blocking import Client
    from poolmgr.client.call import trace
    from poolmgr.wire import headers

    if traceparent is not None and headers.traceparent(traceparent) is None:
        raise click.UsageError("--traceparent is 00-TRACE-SPAN-FLAGS: 32, 16 and 2 lower-case hex digits.")
    try:
        payload = read_data(data, as_json)
        with Client(config, key=key, server_key=server_key) as client, trace(traceparent):
            try:
                for item in client.stream(service, payload, **call_options):
                    _print(item, as_json)
            except CallError as error:
                if (error.code, error.outcome) != (Code.TPEPROTO, Outcome.NOT_RUN):
                    raise
                # The domain was booted by a version of poolmgr that has no streams.
                _print(client.call(service, payload, **call_options), as_json)
    except (ValueError, TypeError, RecursionError) as error:
        raise click.UsageError(str(error)) from None
    except CallError as error:
        detail = f", with rcode {error.rcode} and data {to_json(error.data)}" * (
            error.code == Code.TPESVCFAIL
        )
        raise Refused(f"{error}{detail}", server_traceback(config, error)) from None


def _print(reply: Any, as_json: bool) -> None:
    if isinstance(reply, bytes) and not as_json and not sys.stdout.isatty():
        click.echo(reply, nl=False)
    elif as_json or not isinstance(plain := as_plain(reply), str):
        echo(to_json(reply))
    elif sys.stdout.isatty():
        echo(plain)
    else:
        click.echo(plain.encode())
