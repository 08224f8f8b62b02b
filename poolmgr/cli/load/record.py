"""`poolmgr record` writes a running domain's load to a trace file."""

import contextlib
import math
import time

import click

from poolmgr.cli import options
from poolmgr.cli.load.options import period_option
from poolmgr.cli.load.progress import ProgressLine, interruption
from poolmgr.cli.output import counted, echo, echo_json, warn
from poolmgr.errors import Error
from poolmgr.runtime.directory import NotFound, find

_POLL_INTERVAL = 0.1


@options.examples("poolmgr record monday.trace --duration 1h")
@click.command("record")
@click.argument("file", type=options.path)
@period_option("-d", "--duration", help="Default: until Ctrl-C.")
@click.option("-f", "--force", is_flag=True, help="Overwrite FILE.")
@click.option("-q", "--quiet", is_flag=True, help="Show no progress.")
@options.config
@options.as_json
def command(
    file: str, duration: float | None, force: bool, quiet: bool, config: str | None, as_json: bool
) -> None:
    """Record a running domain's load, for `simulate --trace`.

    For each request, FILE gets its arrival time, service, service time and priority, and never its payload.
    """
    from poolmgr.loadtest.loads.trace import Recording

    runtime_dir = find(config)
    try:
        with (
            interruption() as interrupted,
            open(file, "w" if force else "x", encoding="utf-8") as output,
            contextlib.closing(ProgressLine(quiet, duration)) as progress,
        ):
            recording = Recording(runtime_dir, output)
            end, last = time.monotonic() + (duration or math.inf), False
            try:
                while not last:
                    time.sleep(max(0.0, min(_POLL_INTERVAL, end - time.monotonic())))
                    last = interrupted() or time.monotonic() >= end
                    recording.collect()
                    requests = counted(recording.requests, "request")
                    progress.show(f"{recording.duration:.0f} s: {requests}", recording.duration)
                recording.finish(running=True)
            except NotFound as error:
                recording.finish(running=False)
                warn(f"warning: {error}, which ends the recording")
    except FileExistsError:
        raise Error(f"{file} exists; choose another name, or give --force") from None
    except OSError as error:
        raise Error(f"cannot write {file}: {error.strerror}") from None
    if recording.lost:
        warn(f"warning: {counted(recording.lost, 'request')} ended too fast to be collected")
    if recording.restarts:
        warn("warning: the supervisor was restarted, so the trace has a gap")
    if as_json:
        facts = ("requests", "duration", "lost", "restarts")
        echo_json({"file": file} | {name: getattr(recording, name) for name in facts})
    else:
        echo(f"recorded {counted(recording.requests, 'request')} in {recording.duration:.1f} s to {file}")
