"""`poolmgr shutdown`."""

import time
from typing import Any

import click

from poolmgr.cli import options
from poolmgr.cli.output import counted, echo_changes, warn
from poolmgr.client import admin
from poolmgr.runtime import linux
from poolmgr.runtime.directory import NotFound, RuntimeDir, find


@click.command("shutdown")
@click.option("-w", "--wait", type=options.seconds, metavar="DURATION", help="Then end what is unfinished.")
@options.config
@options.part
@options.as_json
def command(wait: float | None, config: str | None, as_json: bool, **chosen: Any) -> None:
    """Finish the accepted work, then stop the domain.

    Servers stop in the reverse of their boot order. With -g, -s or -i, only that part stops, and stays
    stopped until `boot` names it.

    \b
    Examples:
      poolmgr shutdown -w 30
      poolmgr shutdown -s shop
    """
    part = options.chosen_part(**chosen)
    try:
        home = find(config)
    except NotFound:
        echo_changes(
            [], as_json, f"the domain of {config} is not running" if config else "no domain is running"
        )
        return
    result = _stop_all(home, wait) if part is None else admin.request(home, "stop", part=part, wait=wait)
    if result["unfinished"]:
        warn(f"the wait ran out, and {counted(result['unfinished'], 'request')} had to be ended")
    echo_changes(result["changes"], as_json, "it is already stopped")


def _stop_all(home: RuntimeDir, wait: float | None) -> dict[str, Any]:
    result: dict[str, Any] = {"unfinished": 0, "processes": []}
    try:
        result = admin.request(home, "shutdown", wait=wait)
    except NotFound:  # another shutdown was just finishing
        while home.is_running():
            time.sleep(0.01)
    for process in result["processes"]:
        linux.Process(*process).wait()
    return result | {"changes": [f"{home.name} has stopped"]}
