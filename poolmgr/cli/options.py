"""The options and help that several commands share, and shell completion from the running domain."""

import functools
import inspect
import os
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import click

from poolmgr.errors import Error

Command = Callable[..., Any]
ClickCommand = TypeVar("ClickCommand", bound=click.Command)


def examples(*lines: str) -> Callable[[ClickCommand], ClickCommand]:
    """Return a decorator that ends a command's help with these examples. It goes above `click.command`."""

    def add(command: ClickCommand) -> ClickCommand:
        title = "Examples:" if len(lines) > 1 else "Example:"
        block = "\n  ".join([title, *lines])
        command.help = f"{inspect.cleandoc(command.help or '')}\n\n\b\n{block}"  # \b stops click rewrapping.
        return command

    return add


def combine(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Return one decorator that adds all of the options, in this order."""
    return lambda command: functools.reduce(lambda inner, option: option(inner), reversed(options), command)


def _completer(names: Callable[[dict[str, Any]], Iterable[str]]) -> Callable[..., list[str]]:
    def complete(context: click.Context, _: click.Parameter, typed: str) -> list[str]:
        from poolmgr.client import admin
        from poolmgr.runtime.directory import find

        try:
            status = admin.request_promptly(find(context.params.get("config")), "status")
        except Error:
            return []
        return sorted({name for name in names(status) if name.startswith(typed) and name.isprintable()})

    return complete


complete_pools = _completer(
    lambda status: [item["name"] for kind in ("queues", "servers", "stopped") for item in status[kind]]
)
complete_services = _completer(
    lambda status: [name for queue in status["queues"] for name in queue["services"]]
)

path = click.Path(readable=False)  # The shell completes this type. Each command reports a bad path itself.


def seconds(text: str) -> float:
    from poolmgr.config.tuning import parse_duration

    return parse_duration(str(text))


file = functools.partial(click.option, type=path, metavar="FILE")
duration = functools.partial(click.option, type=seconds, metavar="DURATION")


def count(*flags: str, bounds: tuple[int, int | None], **settings: Any) -> Callable[[Command], Command]:
    return click.option(*flags, type=click.IntRange(*bounds), metavar="N", **settings)


def _choose_machine(_context: click.Context, _option: click.Parameter, name: str | None) -> None:
    if name:
        os.environ["POOLMGR_MACHINE"] = name


machine = click.option(
    "--machine",
    metavar="NAME",
    expose_value=False,
    callback=_choose_machine,
    help="In a domain of several machines: which this is. Default: POOLMGR_MACHINE, else the host's name.",
)
config = combine(
    file("-c", "--config", help="The domain's .ubb file. Default: POOLMGR_CONFIG, else your only domain."),
    machine,
)
limit = click.option(
    "-n",
    "--limit",
    type=click.IntRange(1),
    callback=lambda _context, _option, limit: min(limit, 2**31 - 1),  # A database may refuse a larger one.
    default=50,
    metavar="N",
    help="Show the latest N. Default: 50.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")

# These are for a command that is a client, and so may run on another host.
target = combine(
    file("-c", "--config", help="The domain's .ubb file, or its ZeroMQ address."),
    machine,
    file("--key", help="For CURVE: this client's .key_secret file."),
    file("--server-key", help="For CURVE: the domain's .key file."),
)
part = combine(
    click.option("-g", "--group", metavar="GROUP", help="Only the servers of this group."),
    click.option(
        "-s",
        "--server",
        "name",
        metavar="NAME",
        shell_complete=complete_pools,
        help="Only this entry or queue.",
    ),
    click.option("-i", "--srvid", type=click.IntRange(1), metavar="SRVID", help="Only this server."),
)


def chosen_part(name: str | None, group: str | None, srvid: int | None) -> dict[str, Any] | None:
    """Return the selection that the `part` options make, or None for the whole domain."""
    selection = {"name": name, "group": group, "srvid": srvid}
    return selection if any(value is not None for value in selection.values()) else None
