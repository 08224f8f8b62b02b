"""`poolmgr logs` prints a domain's events and its servers' output."""

import json
import os
import time
from collections import deque
from collections.abc import Iterable

import click

from poolmgr.cli import options
from poolmgr.cli.observe.log_reader import LogReader, LogRecord
from poolmgr.cli.output import echo
from poolmgr.client import admin
from poolmgr.errors import Error
from poolmgr.runtime.directory import NotFound, find

_POLL_INTERVAL = 0.1
_LINES_BEFORE_FOLLOW = 20


@options.examples("poolmgr logs --follow", "poolmgr logs shop -n 50")
@click.command("logs")
@click.argument("name", required=False, shell_complete=options.complete_pools)
@click.option("-f", "--follow", is_flag=True, help="Keep printing, until Ctrl-C.")
@options.count("-n", "--lines", bounds=(0, None), help="Print only the last N. Default with --follow: 20.")
@options.config
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
def command(name: str | None, follow: bool, lines: int | None, config: str | None, as_json: bool) -> None:
    """Show a domain's events, or the output of its servers.

    NAME is a server or a queue, whose events and output are shown. Without it, all events are shown.
    With -c, this also works for a domain that has stopped.
    """
    state_dir, members = _locate(config, with_members=name is not None)
    names = None
    if name is not None:
        names = {each for member in members if name in member for each in member if each}
        if not names:
            known = sorted({each for member in members for each in member if each})
            raise Error(f"there is no server or queue named {name!r}; there are {', '.join(known[:20])}")
    reader = LogReader(state_dir, names, output=name is not None)
    lines = _LINES_BEFORE_FOLLOW if follow and lines is None else lines
    try:
        _show(reader.read() if lines is None else deque(reader.read(), lines), as_json)
        while follow:
            time.sleep(_POLL_INTERVAL)
            _show(reader.read(), as_json)
    except KeyboardInterrupt:
        pass
    except PermissionError as error:
        raise Error(f"cannot read {error.filename}: {error.strerror}") from None


def _locate(config: str | None, *, with_members: bool) -> tuple[str, list[tuple[str, str | None]]]:
    """Return the folder of the logs. With `with_members`, also return each server's name and its queue's."""
    try:
        runtime_dir = find(config)
        return runtime_dir.state_dir, admin.request(runtime_dir, "members") if with_members else []
    except NotFound:
        config = config or os.environ.get("POOLMGR_CONFIG")
        if not config:
            raise Error(
                "no domain is running; for the logs of a stopped one, give its file with -c"
            ) from None
    from poolmgr.config.load import load
    from poolmgr.config.settings import Inputs

    report = load(config, programs=False, inputs=Inputs(machine=os.environ.get("POOLMGR_MACHINE")))
    if report.settings is None:
        raise Error(f"cannot find the logs, since the file has errors; see `poolmgr check {config}`")
    if not os.path.isdir(report.settings.state_dir):
        raise Error(f"there are no logs in {report.settings.state_dir}; the domain has not been booted")
    return report.settings.state_dir, [(entry.name, entry.rqaddr) for entry in report.settings.all_entries]


def _show(records: Iterable[LogRecord], as_json: bool) -> None:
    for record in records:
        echo(json.dumps(record.fields) if as_json else record.text)
