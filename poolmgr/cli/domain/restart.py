"""`poolmgr restart` replaces running servers, so that they load new code."""

import contextlib
import threading
from collections.abc import Collection, Iterator
from typing import Any

import click

from poolmgr.cli import options
from poolmgr.cli.output import echo_changes, warn
from poolmgr.client import admin
from poolmgr.errors import Error
from poolmgr.runtime.directory import RuntimeDir, find

_PROGRESS_INTERVAL = 1.0


class _RequiredWithoutAll(click.Argument):
    def value_is_missing(self, value: Any) -> bool:
        return not click.get_current_context().params.get("everything") and super().value_is_missing(value)


@options.examples("poolmgr restart shop", "poolmgr restart --all -w 10s")
@click.command("restart")
@click.argument(
    "names",
    cls=_RequiredWithoutAll,
    nargs=-1,
    required=True,
    metavar="NAME...",
    shell_complete=options.complete_pools,
)
@click.option("--all", "everything", is_flag=True, is_eager=True, help="Restart all entries, in boot order.")
@options.duration("-w", "--wait", help="End any request that holds up the restart for this long.")
@options.config
@options.as_json
def command(
    names: tuple[str, ...], everything: bool, wait: float | None, config: str | None, as_json: bool
) -> None:
    """Restart servers one by one with new code, and start dead ones.

    Each NAME is a server or a queue. Each replacement is ready before the old server stops; if one
    cannot start, the remaining old servers keep running.
    """
    if names and everything:
        raise click.UsageError("Give names or --all, but not both.")
    runtime_dir = find(config)
    # A domain that an earlier release has booted understands only one `name`, and no `wait`.
    arguments: dict[str, Any] = {"name": names[0]} if len(names) == 1 else {"names": names}
    if wait is not None:
        arguments["wait"] = wait
    with reporting_waits(runtime_dir, names):
        changes = admin.request(runtime_dir, "restart", **arguments)
    subject = names[0] if len(names) == 1 else "each entry"
    echo_changes(changes, as_json, f"{subject} has no server running; the next one gets the new code")


@contextlib.contextmanager
def reporting_waits(runtime_dir: RuntimeDir, names: Collection[str] = ()) -> Iterator[None]:
    """While a slow block runs, say once what each starting or departing server is doing."""
    finished = threading.Event()

    def report() -> None:
        said = set()
        while not finished.wait(_PROGRESS_INTERVAL):
            with contextlib.suppress(Error):
                for server in admin.request_promptly(runtime_dir, "status")["servers"]:
                    is_named = not names or server["name"] in names or server["queue"] in names
                    if is_named and (text := _awaited(server)) and text not in said:
                        said.add(text)
                        warn(text)

    reporter = threading.Thread(target=report, daemon=True)
    reporter.start()
    try:
        yield
    finally:
        finished.set()
        reporter.join()


def _awaited(server: dict[str, Any]) -> str | None:
    leaving = f"finish {server['service']}" if server["service"] else "exit"
    action = {"starting": "start", "draining": leaving}.get(server["state"])
    return action and f"waiting for {server['name']} {server['group']}/{server['srvid']} to {action}"
