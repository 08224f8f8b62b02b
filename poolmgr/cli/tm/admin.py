"""`poolmgr admin` and `tmadmin` read tmadmin's commands from a terminal or a pipe."""

import contextlib
import sys
from pathlib import Path

import click

from poolmgr.cli import options
from poolmgr.cli.output import echo, one_line, warn
from poolmgr.compat.tmadmin import VERBS, AdminSession
from poolmgr.errors import Error
from poolmgr.runtime.directory import find


@options.examples("echo pq | poolmgr admin")
@click.command("admin")
@click.option("-r", "--read-only", is_flag=True, help="Refuse the commands that change anything.")
@options.config
def command(read_only: bool, config: str | None) -> None:
    """Run the commands of Tuxedo's tmadmin, from a terminal or a pipe.

    The command `help` lists them.
    """
    run_session(config, read_only=read_only)


def run_session(config: str | None, *, read_only: bool) -> None:
    """Run commands until the input ends. If the input is a pipe and a command has failed, exit 1."""
    from poolmgr.cli.tm.tmboot import boot_or_shut_down

    def run_tm_command(name: str, words: list[str]) -> None:
        boot_or_shut_down(name, ["-y", *words], config or find().config)

    session, failed = AdminSession(lambda: find(config), run_tm_command, read_only=read_only), False
    with contextlib.ExitStack() as stack:
        if interactive := sys.stdin.isatty():
            _enable_readline(stack)
        while True:
            try:
                line = input("> ")
                if session.switches["echo"]:
                    echo(one_line(line))
                for printed in session.perform(line):
                    echo(one_line(printed))
            except EOFError:
                break
            except KeyboardInterrupt:
                if not interactive:
                    raise
            except (Error, UnicodeError) as error:
                failed = True
                warn(f"{error}\n{getattr(error, 'detail', '')}".rstrip())
            echo("")
    echo("")
    raise SystemExit(int(failed and not interactive))


def _enable_readline(stack: contextlib.ExitStack) -> None:
    """Switch on line editing, completion and history."""
    import readline

    names = sorted([*VERBS, *(verb.short for verb in VERBS.values())])
    readline.set_completer(
        lambda text, state: [*(name for name in names if name.startswith(text)), None][state]
    )
    readline.parse_and_bind("tab: complete")
    readline.set_history_length(1000)
    history = Path.home() / ".poolmgr_history"
    with contextlib.suppress(OSError):
        readline.read_history_file(history)
    stack.enter_context(contextlib.suppress(OSError))
    stack.callback(readline.write_history_file, history)
