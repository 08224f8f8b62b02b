"""`poolmgr daemon`."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from poolmgr.cli import options
from poolmgr.cli.batch.locating import batch_file, opened
from poolmgr.cli.output import counted, echo, echo_json, table

if TYPE_CHECKING:
    from poolmgr.batch.rules.agents import AgentState
    from poolmgr.store.database import Transaction


@click.group("daemon")
def command() -> None:
    """Read and clear the message log of an agent's daemon. `agent show` has its state.

    \b
    Example:
      poolmgr daemon log PSUNX
    """


@contextlib.contextmanager
def _server(
    file: str, agent: str, *, locked_transaction: bool
) -> Iterator[tuple["Transaction", "AgentState"]]:
    from poolmgr.batch.store.agent_commands import named

    with opened(file) as batch, batch.monitor(locked_transaction=locked_transaction) as monitor:
        yield monitor.records.transaction, named("agent", agent, monitor.listings).server


@command.command("log")
@click.argument("agent")
@click.option(
    "-n", "--limit", type=click.IntRange(1), default=50, metavar="N", help="The latest N. Default: 50."
)
@options.as_json
@batch_file
def show_log(file: str, agent: str, limit: int, as_json: bool) -> None:
    """Show the messages of the daemon and of its programs.

    \b
    Example:
      poolmgr daemon log PSUNX -n 10
    """
    from poolmgr.batch.api.request import moment, shown
    from poolmgr.batch.daemons import log

    with _server(file, agent, locked_transaction=False) as (transaction, _):
        found = log.latest(transaction, agent, limit)
    if as_json:
        echo_json([it._asdict() | {"time": moment(it.time).isoformat()} for it in found])
    else:
        rows = [(shown(moment(it.time)), it.program, it.message) for it in found]
        echo(table(("TIME", "PROGRAM", "MESSAGE"), rows) if rows else "no messages")


@command.command("clear")
@click.argument("agent")
@batch_file
def clear(file: str, agent: str) -> None:
    """Delete every message. The daemon must not be running.

    \b
    Example:
      poolmgr daemon clear PSUNX
    """
    from poolmgr.batch.daemons import log

    with _server(file, agent, locked_transaction=True) as (transaction, server):
        count = log.clear(transaction, server)
    echo(f"deleted {counted(count, 'message')}")
