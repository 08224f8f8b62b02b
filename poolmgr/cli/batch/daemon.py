"""`poolmgr daemon` reads and clears the message log of an agent's daemon."""

import click

from poolmgr.batch.api.request import format_time, to_datetime
from poolmgr.batch.definitions import look_up
from poolmgr.cli import options
from poolmgr.cli.batch.locating import batch_file, opened
from poolmgr.cli.output import counted, echo, echo_listing


@options.examples("poolmgr daemon log PSUNX")
@click.group("daemon")
def command() -> None:
    """Read and clear the message log of an agent's daemon.

    `poolmgr agent show` shows whether the daemon is running.
    """


@options.examples("poolmgr daemon log PSUNX -n 10")
@command.command("log")
@click.argument("agent")
@options.limit
@options.as_json
@batch_file
def show_log(file: str, agent: str, limit: int, as_json: bool) -> None:
    """Show the messages of the daemon and of its programs."""
    from poolmgr.batch.daemons import log

    with opened(file) as batch, batch.monitor() as monitor:
        look_up("agent", agent, monitor.agent_rows)
        entries = log.latest(monitor.records.transaction, agent, limit)
    records = [entry._asdict() | {"time": to_datetime(entry.time)} for entry in entries]
    rows = [(format_time(entry.time), entry.program, entry.message) for entry in entries]
    echo_listing(as_json, records, ("TIME", "PROGRAM", "MESSAGE"), rows, "no messages")


@options.examples("poolmgr daemon clear PSUNX")
@command.command("clear")
@click.argument("agent")
@batch_file
def clear(file: str, agent: str) -> None:
    """Delete every message. The daemon must not be running."""
    from poolmgr.batch.daemons import log

    with opened(file) as batch, batch.monitor(lock=True) as monitor:
        count = log.clear(monitor.records.transaction, look_up("agent", agent, monitor.agent_rows).state)
    echo(f"deleted {counted(count, 'message')}")
