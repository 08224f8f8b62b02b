"""`poolmgr shutdown` stops a domain, or some of its servers."""

import time
from typing import Any

import click

from poolmgr.cli import options
from poolmgr.cli.output import counted, echo_changes, warn
from poolmgr.client import admin
from poolmgr.runtime import linux
from poolmgr.runtime.directory import NotFound, RuntimeDir, find


@options.examples("poolmgr shutdown -w 30", "poolmgr shutdown -s shop")
@click.command("shutdown")
@options.duration("-w", "--wait", help="End any request that is unfinished after this long.")
@options.config
@options.part
@options.as_json
def command(wait: float | None, config: str | None, as_json: bool, **selectors: Any) -> None:
    """Finish the accepted work, then stop the domain.

    Servers stop in the reverse of their boot order. With -g, -s or -i, only that part stops, and stays
    stopped until `boot` names it.
    """
    part = options.chosen_part(**selectors)
    try:
        runtime_dir = find(config)
    except NotFound:
        message = f"the domain of {config} is not running" if config else "no domain is running"
        echo_changes([], as_json, message)
        return
    if part is None:
        result = _stop_all(runtime_dir, wait)
    else:
        result = admin.request(runtime_dir, "stop", part=part, wait=wait)
    if result["unfinished"]:
        warn(f"the wait ran out, and {counted(result['unfinished'], 'request')} had to be ended")
    echo_changes(result["changes"], as_json, "those servers are already stopped")


def _stop_all(runtime_dir: RuntimeDir, wait: float | None) -> dict[str, Any]:
    result: dict[str, Any] = {"unfinished": 0, "processes": []}
    try:
        result = admin.request(runtime_dir, "shutdown", wait=wait)
    except NotFound:  # Another shutdown was just finishing.
        while runtime_dir.is_running():
            time.sleep(0.01)
    for process in result["processes"]:
        linux.Process(*process).wait()
    return result | {"changes": [f"{runtime_dir.title} has stopped"]}
