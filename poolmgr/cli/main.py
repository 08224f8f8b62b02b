"""Finds the subcommand, and turns poolmgr's errors into a message and exit status 1."""

import atexit
import gc
import importlib
from typing import Any

import click

from poolmgr.cli.output import warn
from poolmgr.errors import Error

_MODULES = {
    "demo.command": ("demo",),
    "domain.{}": (
        "init",
        "check",
        "boot",
        "shutdown",
        "reload",
        "restart",
        "set",
        "unload",
        "keygen",
        "call",
    ),
    "observe.{}": ("status", "why", "logs", "console"),
    "observe.top.command": ("top",),
    "batch.{}": (
        "job",
        "agent",
        "recurrence",
        "autopilot",
        "tables",
        "timings",
        "daemon",
        "notice",
        "receiver",
    ),
    "tm.{}": ("admin", "shims"),
    "load.{}": ("bench", "simulate", "record"),
}
_COMMANDS = {name: module.format(name) for module, names in _MODULES.items() for name in names}
_ALLOCATIONS = 50_000  # between collections: imports make many objects, and little garbage


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"poolmgr.cli.{_COMMANDS[cmd_name]}").command
        return command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in _COMMANDS and not ctx.resilient_parsing:
            from ubb.spelling import closest

            guess = closest(args[0], _COMMANDS)
            ctx.fail(f"No such command {args[0]!r}." + (f" Did you mean {guess}?" if guess else ""))
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        gc.set_threshold(_ALLOCATIONS)
        atexit.register(gc.freeze)  # or the collections at exit would take a third of a batch command's time
        try:
            return super().invoke(ctx)
        except Error as error:
            warn(f"poolmgr: {error}")
            if detail := getattr(error, "detail", ""):
                warn(detail.rstrip())
            ctx.exit(1)


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="poolmgr", message="poolmgr %(version)s")
def main() -> None:
    """Run pools of servers that share a request queue, and that grow and shrink with demand.

    \b
    Example:
      poolmgr init && poolmgr boot app.ubb && poolmgr call TOUPPER hello
    """
