"""`poolmgr call` calls a service and prints its reply."""

import json
import sys
from typing import Any

import click

from poolmgr.cli import options
from poolmgr.cli.output import echo
from poolmgr.client.admin import server_traceback
from poolmgr.errors import CallError, Code, Refused


@options.examples("poolmgr call TOUPPER hello", 'poolmgr call ORDER \'{"item": "tea"}\' --json')
@click.command("call")
@click.argument("service", shell_complete=options.complete_services)
@click.argument("data", required=False)
@options.target
@options.duration("-t", "--timeout", help="The longest wait. Default: BLOCKTIME.")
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
    """
    from poolmgr.client.blocking import Client
    from poolmgr.client.call import trace
    from poolmgr.wire import headers

    if traceparent is not None and headers.traceparent(traceparent) is None:
        raise click.UsageError("--traceparent is 00-TRACE-SPAN-FLAGS: 32, 16 and 2 lower-case hex digits.")
    try:
        text = sys.stdin.read() if data == "-" else data
        with Client(config, key=key, server_key=server_key) as client, trace(traceparent):
            payload = json.loads(text) if as_json and text is not None else text
            reply = client.call(service, payload, **call_options)
    except json.JSONDecodeError as error:
        raise click.UsageError(f"DATA is not JSON: {error}") from None
    except (ValueError, TypeError, RecursionError) as error:
        raise click.UsageError(str(error)) from None
    except CallError as error:
        detail = f", with rcode {error.rcode} and data {_json(error.data)}" * (error.code == Code.TPESVCFAIL)
        raise Refused(f"{error}{detail}", server_traceback(config, error)) from None
    if as_json or not isinstance(reply, str | bytes):
        echo(_json(reply))
    elif sys.stdout.isatty():
        echo(_decoded(reply))
    else:
        sys.stdout.buffer.write(reply if isinstance(reply, bytes) else reply.encode() + b"\n")


def _json(value: Any) -> str:
    return json.dumps(_decoded(value), default=str)


def _decoded(value: Any) -> Any:
    """Turn bytes and tuple keys into text, since JSON has neither."""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, list):
        return [_decoded(item) for item in value]
    if isinstance(value, dict):
        return {
            str(key) if isinstance(key, tuple) else _decoded(key): _decoded(item)
            for key, item in value.items()
        }
    return value
