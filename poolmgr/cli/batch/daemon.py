"""`poolmgr daemon` reads and clears the message log of an agent's daemon."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from poolmgr.batch.api.request import format_time, to_datetime
from poolmgr.batch.definitions import look_up
from poolmgr.cli import options
from poolmgr.cli.batch.locating import batch_file, opened
from poolmgr.cli.output import counted, echo, echo_listing

if TYPE_CHECKING:
    from poolmgr.batch.rules.agents import AgentState
    from poolmgr.store.database import Transaction


@options.examples("poolmgr daemon log PSUNX")
@click.group("daemon")
def command() -> None:
    """Read and clear the message log of an agent's daemon.

    `poolmgr agent show` shows whether the daemon is running.
    """


@contextlib.contextmanager
def _open_agent(file: str, agent: str, *, lock: bool) -> Iterator[tuple["Transaction", "AgentState"]]:

    with opened(file) as batch, batch.monitor(lock=lock) as monitor:
        yield monitor.records.transaction, look_up("agent", agent, monitor.agent_rows).server


@options.examples("poolmgr daemon log PSUNX -n 10")
@command.command("log")
@click.argument("agent")
@options.limit
@options.as_json
@batch_file
def show_log(file: str, agent: str, limit: int, as_json: bool) -> None:
    """Show the messages of the daemon and of its programs."""
    from poolmgr.batch.daemons import log

    with _open_agent(file, agent, lock=False) as (transaction, _):
        entries = log.latest(transaction, agent, limit)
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

    with _open_agent(file, agent, lock=True) as (transaction, state):
        count = log.clear(transaction, state)
    echo(f"deleted {counted(count, 'message')}")
