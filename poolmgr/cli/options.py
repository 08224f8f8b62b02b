"""Options that several commands share."""

from collections.abc import Callable
from typing import Any

import click


def seconds(text: str) -> float:
    from poolmgr.config.tuning import parse_duration

    return parse_duration(str(text))


config = click.option(
    "-c",
    "--config",
    metavar="FILE",
    help="The domain's .ubb file. Default: POOLMGR_CONFIG, else your only domain.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def part(command: Callable[..., Any]) -> Callable[..., Any]:
    command = click.option(
        "-i", "--srvid", type=click.IntRange(1), metavar="SRVID", help="Only this server."
    )(command)
    command = click.option(
        "-s", "--server", "name", metavar="NAME", help="Only this entry, or this queue's."
    )(command)
    return click.option("-g", "--group", metavar="GROUP", help="Only this group.")(command)


def chosen_part(name: str | None, group: str | None, srvid: int | None) -> dict[str, Any] | None:
    return (
        None if (name, group, srvid) == (None, None, None) else {"name": name, "group": group, "srvid": srvid}
    )
