"""`poolmgr agent`."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from poolmgr.cli import options
from poolmgr.cli.batch.locating import batch_file, opened
from poolmgr.cli.output import echo, echo_json, warn

if TYPE_CHECKING:
    from poolmgr.batch.store.agent_commands import AgentCommands

_ORDERS = {
    "suspend": (
        "suspend",
        "Start nothing more until `resume`. It keeps its requests, and running ones finish.",
    ),
    "stop": (
        "stop",
        "Count as down until `resume` or the next boot, so that its requests can be redistributed.",
    ),
    "resume": ("run", "Go on after `suspend` or `stop`."),
}


@click.group("agent")
def command() -> None:
    """See and control the agents of the batch scheduler.

    \b
    Example:
      poolmgr agent suspend PSUNX
    """


@command.command("list")
@options.as_json
@batch_file
def list_agents(file: str, as_json: bool) -> None:
    """Show every agent's status, and its host's load beside the thresholds.

    \b
    Example:
      poolmgr agent list
    """
    from poolmgr.batch.views.agent_status import account
    from poolmgr.cli.batch import servers, showing

    with opened(file) as batch, batch.monitor() as monitor:
        found = [account(monitor, name) for name in monitor.listings]
    if as_json:
        echo_json(showing.plain(found))
    else:
        echo(servers.listing(found) if found else "no agent is defined, and none has been started")


@command.command("show")
@click.argument("name")
@options.as_json
@batch_file
def show(file: str, name: str, as_json: bool) -> None:
    """Show an agent's limits and work assignments, with what runs under each.

    \b
    Example:
      poolmgr agent show PSUNX
    """
    from poolmgr.batch.store.agent_commands import named
    from poolmgr.batch.views.agent_status import account
    from poolmgr.cli.batch import servers, showing

    with opened(file) as batch, batch.monitor() as monitor:
        named("agent", name, monitor.listings)
        found = account(monitor, name)
    if as_json:
        echo_json(showing.plain(found))
    else:
        echo("\n\n".join(servers.sheet(found)))


@contextlib.contextmanager
def _ordering(file: str, agent: str) -> Iterator["AgentCommands"]:
    from poolmgr.batch.store.agent_commands import AgentCommands

    with opened(file) as batch, batch.database.locked_transaction() as transaction:
        yield AgentCommands(transaction, batch.definitions, agent)


def _add_order(verb: str, order: str, purpose: str) -> None:
    @command.command(verb, help=f"{purpose}\n\n\b\nExample:\n  poolmgr agent {verb} PSUNX")
    @click.argument("name")
    @batch_file
    def give(file: str, name: str) -> None:
        from poolmgr.batch.rules.agents import DesiredState

        with _ordering(file, name) as orders:
            pause = orders.give(DesiredState(order))
        echo(pause or f"{name} is running")


for _verb, _order in _ORDERS.items():
    _add_order(_verb, *_order)


@command.command("bind")
@click.argument("name")
@click.argument("assignment")
@click.option(
    "-x", "--exclusive", is_flag=True, help="While it is active, nothing else may run what it matches."
)
@batch_file
def bind(file: str, name: str, assignment: str, exclusive: bool) -> None:
    """Bind a work assignment to an agent, which then runs only what its assignments match.

    \b
    Example:
      poolmgr agent bind PSUNX LongWA --exclusive
    """
    with _ordering(file, name) as orders:
        warnings = orders.bind(assignment, exclusive=exclusive)
    for warning in warnings:
        warn(f"warning: {warning}")
    echo(f"{assignment} is bound to {name}, in {'exclusive' if exclusive else 'standard'} mode")


@command.command("unbind")
@click.argument("name")
@click.argument("assignment")
@batch_file
def unbind(file: str, name: str, assignment: str) -> None:
    """Unbind a work assignment. Running requests finish. With no binding left, the agent runs anything.

    \b
    Example:
      poolmgr agent unbind PSUNX ESSInternalWA
    """
    with _ordering(file, name) as orders:
        orders.unbind(assignment)
    echo(f"{assignment} is no longer bound to {name}")


@command.command("dispatcher")
@click.argument("name")
@click.argument("state", type=click.Choice(["on", "off"], case_sensitive=False))
@batch_file
def dispatcher(file: str, name: str, state: str) -> None:
    """Switch an agent's dispatcher. While it is off, the agent starts nothing.

    \b
    Example:
      poolmgr agent dispatcher PSUNX off
    """
    with _ordering(file, name) as orders:
        orders.switch_dispatcher(state == "on")
    echo(f"the dispatcher of {name} is {state}")
