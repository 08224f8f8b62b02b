"""Names from the running domain, for shell completion.

Options that several commands share.
"""

from collections.abc import Callable, Iterable
from typing import Any

import click

from poolmgr.errors import Error


def _from_status(names: Callable[[dict[str, Any]], Iterable[str]]) -> Callable[..., list[str]]:
    def complete(context: click.Context, _: click.Parameter, typed: str) -> list[str]:
        from poolmgr.client import admin
        from poolmgr.runtime.directory import find

        try:
            status = admin.request_promptly(find(context.params.get("config")), "status")
        except Error:
            return []
        return sorted({name for name in names(status) if name.startswith(typed) and name.isprintable()})

    return complete


pools = _from_status(
    lambda status: [it["name"] for kind in ("queues", "servers", "stopped") for it in status[kind]]
)
services = _from_status(lambda status: [name for queue in status["queues"] for name in queue["services"]])


path = click.Path(readable=False)  # completes in a shell. The command says what is wrong with a path.


def seconds(text: str) -> float:
    from poolmgr.config.tuning import parse_duration

    return parse_duration(str(text))


config = click.option(
    "-c",
    "--config",
    type=path,
    metavar="FILE",
    help="The domain's .ubb file. Default: POOLMGR_CONFIG, else your only domain.",
)
limit = click.option(
    "-n",
    "--limit",
    type=click.IntRange(1, 2**31 - 1),
    default=50,
    metavar="N",
    help="The latest N. Default: 50.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def target(command: Callable[..., Any]) -> Callable[..., Any]:
    """For a command that is a client, and so may be on another host."""
    for flags, text in (
        (["--server-key"], "For CURVE: the domain's .key file."),
        (["--key"], "For CURVE: this client's .key_secret file."),
        (["-c", "--config"], "The domain's .ubb file, or its ZeroMQ address."),
    ):
        command = click.option(*flags, type=path, metavar="FILE", help=text)(command)
    return command


def part(command: Callable[..., Any]) -> Callable[..., Any]:
    command = click.option(
        "-i", "--srvid", type=click.IntRange(1), metavar="SRVID", help="Only this server."
    )(command)
    command = click.option(
        "-s",
        "--server",
        "name",
        metavar="NAME",
        shell_complete=pools,
        help="Only this entry, or this queue's.",
    )(command)
    return click.option("-g", "--group", metavar="GROUP", help="Only this group.")(command)


def chosen_part(name: str | None, group: str | None, srvid: int | None) -> dict[str, Any] | None:
    return (
        None if (name, group, srvid) == (None, None, None) else {"name": name, "group": group, "srvid": srvid}
    )
