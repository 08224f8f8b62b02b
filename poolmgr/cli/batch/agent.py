"""`poolmgr agent` shows and controls the batch scheduler's agents."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from poolmgr.batch.api.request import format_time
from poolmgr.batch.definitions import look_up
from poolmgr.cli import options
from poolmgr.cli.batch.formatting import echo_details
from poolmgr.cli.batch.locating import batch_file, opened
from poolmgr.cli.output import echo, echo_json, echo_listing, echo_table, warn

if TYPE_CHECKING:
    from poolmgr.batch.store.agents import AgentCommands
    from poolmgr.batch.views.agent_status import AgentDescription


@options.examples("poolmgr agent suspend PSUNX")
@click.group("agent")
def command() -> None:
    """Show and control the agents, which start batch requests."""


@options.examples("poolmgr agent list")
@command.command("list")
@options.as_json
@batch_file
def list_agents(file: str, as_json: bool) -> None:
    """Show every agent's status, and its host's load beside the thresholds."""
    from poolmgr.batch.views.agent_status import describe_agent, format_use

    with opened(file) as batch, batch.monitor() as monitor:
        agents = [describe_agent(monitor, name) for name in monitor.agent_rows]
    rows = [
        (
            *(agent["name"], agent["status"], agent["host"], _running(agent), format_use(agent, "cpu")),
            *(format_use(agent, "memory"), format_time(agent["heartbeat"])),
            agent["reason"] or "",
        )
        for agent in agents
    ]
    titles = ("AGENT", "STATUS", "HOST", "RUNNING", "CPU", "MEMORY", "HEARTBEAT", "REMARK")
    echo_listing(as_json, agents, titles, rows, "no agent is defined, and none has been started")


@options.examples("poolmgr agent show PSUNX")
@command.command("show")
@click.argument("name")
@options.as_json
@batch_file
def show(file: str, name: str, as_json: bool) -> None:
    """Show an agent's limits and work assignments, with what runs under each."""
    from poolmgr.batch.views.agent_status import describe_agent

    with opened(file) as batch, batch.monitor() as monitor:
        look_up("agent", name, monitor.agent_rows)
        agent = describe_agent(monitor, name)
    (echo_json if as_json else _echo_agent)(agent)


def _running(agent: "AgentDescription") -> str:
    return f"{agent['running']} of {agent['max_concurrent']}"


def _echo_agent(agent: "AgentDescription") -> None:
    from poolmgr.batch.views.agent_status import format_use

    daemon = agent["daemon"]
    state = f"running as pid {daemon['pid']}" if daemon and daemon["pid"] else "not running"
    echo_details(
        {key: agent[key] for key in ("name", "status", "reason", "host", "pid", "heartbeat")}
        | {"running": _running(agent), "cpu": format_use(agent, "cpu"), "memory": format_use(agent, "memory")}
        | {key: "on" if agent[key] else "off" for key in ("load_balancing", "dispatcher")}
        | {"redistribute": agent["redistribute"], "hours": ", ".join(agent["hours"])}
        | {"report_node": agent["report_node"]}
        | {"daemon": daemon and f"group {daemon['group']}, {state}, {daemon['cycles']} cycles"}
        | {key: "all" for key in ("categories", "types") if agent[key] is None}
        | {"assignments": None if agent["assignments"] else "the default one"}
    )
    for key, titles in (
        ("categories", ("CATEGORY", "PRIORITY", "RUNNING", "LIMIT")),
        ("types", ("TYPE", "PRIORITY", "RUNNING", "LIMIT")),
        ("assignments", ("ASSIGNMENT", "MODE", "RUNNING", "THREADS")),
    ):
        if agent[key]:
            echo("")
            echo_table(titles, [list(row.values()) for row in agent[key]])


@contextlib.contextmanager
def _agent_commands(file: str, agent: str) -> Iterator["AgentCommands"]:
    from poolmgr.batch.store.agents import AgentCommands

    with opened(file) as batch, batch.database.locked_transaction() as transaction:
        yield AgentCommands(transaction, batch.definitions, agent)


def _add_state(verb: str, state: str, purpose: str) -> None:
    @options.examples(f"poolmgr agent {verb} PSUNX")
    @command.command(verb, help=purpose)
    @click.argument("name")
    @batch_file
    def set_state(file: str, name: str) -> None:
        from poolmgr.batch.rules.agents import DesiredState

        with _agent_commands(file, name) as commands:
            pause = commands.set_desired_state(DesiredState(state))
        echo(pause or f"{name} is running")


_add_state("suspend", "suspend", "Start no requests until `resume`. Running ones finish; waiting ones stay.")
_add_state("stop", "stop", "Mark an agent down until `resume` or a boot, so others can take its requests.")
_add_state("resume", "run", "Let an agent start requests again, after `suspend` or `stop`.")


@options.examples("poolmgr agent bind PSUNX LongWA --exclusive")
@command.command("bind")
@click.argument("name")
@click.argument("assignment")
@click.option("-x", "--exclusive", is_flag=True, help="Let nothing else run the matching requests.")
@batch_file
def bind(file: str, name: str, assignment: str, exclusive: bool) -> None:
    """Bind a work assignment to an agent, which then runs only what its assignments match."""
    with _agent_commands(file, name) as commands:
        warnings = commands.bind(assignment, exclusive=exclusive)
    for warning in warnings:
        warn(f"warning: {warning}")
    echo(f"{assignment} is bound to {name}, in {'exclusive' if exclusive else 'standard'} mode")


@options.examples("poolmgr agent unbind PSUNX ESSInternalWA")
@command.command("unbind")
@click.argument("name")
@click.argument("assignment")
@batch_file
def unbind(file: str, name: str, assignment: str) -> None:
    """Unbind a work assignment. Running requests finish. With no binding left, the agent runs anything."""
    with _agent_commands(file, name) as commands:
        commands.unbind(assignment)
    echo(f"{assignment} is no longer bound to {name}")


@options.examples("poolmgr agent dispatcher PSUNX off")
@command.command("dispatcher")
@click.argument("name")
@click.argument("state", type=click.Choice(["on", "off"], case_sensitive=False))
@batch_file
def dispatcher(file: str, name: str, state: str) -> None:
    """Switch an agent's dispatcher. While it is off, the agent starts nothing."""
    with _agent_commands(file, name) as commands:
        commands.switch_dispatcher(state == "on")
    echo(f"the dispatcher of {name} is {state}")
