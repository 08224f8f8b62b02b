"""Lists the subcommands, imports the one that is run, and turns errors into a message and exit status 1."""

import atexit
import gc
import importlib
from typing import Any

import click

from poolmgr.cli import options
from poolmgr.cli.output import warn
from poolmgr.errors import Error

# The groups of `--help`. Each command maps to a module of poolmgr.cli, whose `command` it is.
_GROUPS = {
    "Get started": {"demo": "demo.command", "init": "domain.init", "check": "domain.check"},
    "Run a domain": {
        "boot": "domain.boot",
        "dev": "dev.command",
        "shutdown": "domain.shutdown",
        "reload": "domain.reload",
        "restart": "domain.restart",
        "upgrade": "domain.upgrade",
        "set": "domain.set",
        "unload": "domain.unload",
        "keygen": "domain.keygen",
        "call": "domain.call",
        "publish": "domain.publish",
        "message": "domain.message",
    },
    "Watch a domain": {
        "status": "observe.status",
        "why": "observe.why",
        "logs": "observe.logs",
        "top": "observe.top.command",
        "console": "observe.console",
    },
    "Run batch jobs": {
        "job": "batch.job",
        "agent": "batch.agent",
        "recurrence": "batch.recurrence",
        "autopilot": "batch.autopilot",
        "tables": "batch.tables",
        "timings": "batch.timings",
        "daemon": "batch.daemon",
        "notice": "batch.notice",
        "receiver": "batch.receiver",
    },
    "Test under load": {"bench": "load.bench", "simulate": "load.simulate", "record": "load.record"},
    "Use Tuxedo's commands": {"admin": "tm.admin", "shims": "tm.shims"},
}
_COMMANDS = {name: module for group in _GROUPS.values() for name, module in group.items()}
_GC_THRESHOLD = 50_000  # Imports make many objects and little garbage, so collect rarely.


def _import(name: str) -> click.Command:
    command: click.Command = importlib.import_module(f"poolmgr.cli.{_COMMANDS[name]}").command
    return command


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _import(cmd_name) if cmd_name in _COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _COMMANDS))
        for title, names in _GROUPS.items():
            rows = [(name.ljust(width), _import(name).get_short_help_str(100)) for name in names]
            with formatter.section(title):
                formatter.write_dl(rows)

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in _COMMANDS and not ctx.resilient_parsing:
            from ubb.spelling import closest

            guess = closest(args[0], _COMMANDS)
            ctx.fail(f"No such command {args[0]!r}." + (f" Did you mean {guess}?" if guess else ""))
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        gc.set_threshold(_GC_THRESHOLD)
        atexit.register(gc.freeze)  # Collecting at exit would take a third of a batch command's time.
        try:
            return super().invoke(ctx)
        except Error as error:
            warn(f"poolmgr: {error}")
            if detail := getattr(error, "detail", ""):
                warn(detail.rstrip())
            ctx.exit(1)


@options.examples("poolmgr init && poolmgr boot app.ubb && poolmgr call TOUPPER hello")
@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="poolmgr", message="poolmgr %(version)s")
def main() -> None:
    """Run pools of servers that share a request queue, and that grow and shrink with demand.

    A .ubb file lists the servers, and together they form a domain. For the options of a command, run
    `poolmgr COMMAND --help`.
    """
