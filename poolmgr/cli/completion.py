"""Names from the running domain, for shell completion."""

from collections.abc import Callable, Iterable
from typing import Any

import click

from poolmgr.errors import Error


def _from_status(names: Callable[[dict[str, Any]], Iterable[str]]) -> Callable[..., list[str]]:
    def complete(context: click.Context, _: click.Parameter, typed: str) -> list[str]:
        from poolmgr.client import admin
        from poolmgr.client.home import find

        try:
            status = admin.look(find(context.params.get("config")), "status")
        except Error:
            return []
        return sorted({name for name in names(status) if name.startswith(typed) and name.isprintable()})

    return complete


pools = _from_status(
    lambda status: [it["name"] for kind in ("queues", "servers", "stopped") for it in status[kind]]
)
services = _from_status(lambda status: [name for queue in status["queues"] for name in queue["services"]])
