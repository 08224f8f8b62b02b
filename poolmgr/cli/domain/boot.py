"""`poolmgr boot`."""

import contextlib
import os
import signal
import time
from typing import Any

import click

from poolmgr.cli import options
from poolmgr.cli.config_file import checked, template_inputs, template_options
from poolmgr.cli.domain.foreground import Foreground
from poolmgr.cli.observe.log_reader import LogReader
from poolmgr.cli.output import counted, echo, echo_changes, echo_json, warn
from poolmgr.client import admin
from poolmgr.config.settings import NO_INPUTS, Inputs
from poolmgr.core.operations.selection import Selection
from poolmgr.errors import Error
from poolmgr.runtime.directory import NotFound, RuntimeDir, find
from poolmgr.runtime.logs import timestamp
from poolmgr.supervisor.bootstrap import BootHandle
from poolmgr.supervisor.handles import AlreadyRunning

_PROGRESS = 5.0  # seconds between reports of what a slow boot is waiting for
_LEAVING = 10.0  # seconds that a domain which no longer answers has to give up its lock


@click.command("boot")
@click.argument("file", required=False, type=options.path)
@click.option("-c", "--config", type=options.path, metavar="FILE", help="The same as giving FILE.")
@click.option(
    "--foreground", is_flag=True, help="Stay, and print the logs. SIGTERM shuts down, SIGHUP reloads."
)
@template_options
@options.part
@options.as_json
def command(
    file: str | None,
    config: str | None,
    cfg: str | None,
    values: tuple[str, ...],
    foreground: bool,
    as_json: bool,
    **chosen: Any,
) -> None:
    """Start a domain, and return once its servers are ready.

    If a server cannot start, its traceback is shown and nothing is left running. With -g, -s or -i, start
    only that part: of a new domain, or of a running one where it is stopped or dead.

    \b
    Examples:
      poolmgr boot app.ubb
      poolmgr boot psappsrv.ubx --cfg test.cfg
      poolmgr boot -s shop
    """
    part = options.chosen_part(**chosen)
    file = file or config or os.environ.get("POOLMGR_CONFIG")
    if not file and part is None:
        raise click.UsageError("Name the .ubb file to boot.")
    since = timestamp()
    file = file or find().config
    inputs = template_inputs(file, cfg, values)
    launch = _launch(file, part, as_json, inputs)
    if launch is None:
        if inputs != NO_INPUTS:
            warn("a running domain keeps the --cfg and --set that it was booted with")
        return
    _stop_on_signals(launch)
    watcher = Foreground(launch, LogReader(launch.home.state_dir, since=since)) if foreground else None
    _await_boot(launch, watcher)
    if launch.booted:
        with contextlib.suppress(NotFound):
            _report(admin.request(launch.home, "status"), "is ready", as_json)
        if watcher is None:
            return
        watcher.follow()
    if failure := launch.failure():
        raise failure
    if watcher is None:
        raise Error("the domain was shut down before it was ready")


def _launch(
    file: str, part: dict[str, Any] | None, as_json: bool, inputs: Inputs = NO_INPUTS
) -> BootHandle | None:
    """None if the domain is running already."""
    with contextlib.suppress(NotFound):
        if _join(find(file), part, as_json):
            return None
    settings = checked(file, "not booted", inputs)
    until = time.monotonic() + _LEAVING
    while True:
        try:
            return BootHandle(settings, Selection(**part) if part else None)
        except AlreadyRunning as taken:
            if _join(taken.home, part, as_json):
                return None
            if time.monotonic() > until:
                raise Error(
                    f"a process of the domain still holds {taken.home.folder}, and does not answer"
                ) from None
            time.sleep(0.05)


def _join(home: RuntimeDir, part: dict[str, Any] | None, as_json: bool) -> bool:
    """False if the domain turns out to be on its way down, once it has gone."""
    try:
        status = admin.request(home, "booted")
        if status is None:
            warn(f"waiting for {home.name} to finish shutting down")
            admin.request(home, "shutdown")
            return False
    except NotFound:
        return False
    if part is None:
        _report(status, "is already running", as_json)
        for name in dict.fromkeys(stopped["name"] for stopped in status["stopped"]):
            warn(f"an operator has stopped servers of {name}: `poolmgr boot -s {name}` starts them")
        warn("to apply an edited file, run `poolmgr reload`")
    else:
        echo_changes(admin.request(home, "boot", part=part), as_json, "it is already running")
    return True


def _stop_on_signals(launch: BootHandle) -> None:
    interrupted = False

    def stop(number: int, _: object) -> None:
        nonlocal interrupted
        launch.stop(0 if interrupted and number == signal.SIGINT else None)
        interrupted = True

    signal.signal(signal.SIGINT, stop)
    signal.signal(signal.SIGTERM, stop)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])  # whatever started this command may have blocked them


def _await_boot(launch: BootHandle, watcher: Foreground | None) -> None:
    report_at = time.monotonic() + _PROGRESS
    while not launch.booted and not launch.ended(0.01):
        if watcher is not None:
            watcher.tend()
        if time.monotonic() >= report_at:
            report_at += _PROGRESS
            with contextlib.suppress(Error):
                servers = admin.request(launch.home, "status")["servers"]
                if starting := sorted(
                    {server["name"] for server in servers if server["state"] == "starting"}
                ):
                    warn(f"waiting for {', '.join(starting)} to start")
    if watcher is not None:
        watcher.tend()


def _report(status: dict[str, Any], news: str, as_json: bool) -> None:
    for warning in status["warnings"]:
        warn(f"warning: {warning}")
    if as_json:
        echo_json(status)
        return
    servers = sum(server["pid"] is not None for server in status["servers"])
    services = len({service for queue in status["queues"] for service in queue["services"]})
    sizes = f"{counted(servers, 'server')}, {counted(services, 'service')}"
    echo(f"{status['domain']} {news}: {sizes}, at {', '.join([status['address'], *status['listen']])}")
