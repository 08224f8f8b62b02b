"""`qmadmin` reads the commands that define queue spaces and queues, from a terminal or a pipe."""

import os
import sys

from poolmgr.cli.output import echo, one_line, warn
from poolmgr.cli.tm import flags
from poolmgr.compat.qmadmin import QueueAdminSession
from poolmgr.errors import Error


def run(words: list[str]) -> None:
    """Run commands until the input ends. If the input is a pipe and a command has failed, exit 1."""
    _, named = flags.read("qmadmin", words, "", max_arguments=1)
    if not (device := named[0] if named else os.environ.get("QMCONFIG")):
        raise Error("QMCONFIG is not set; set it to the file that OPENINFO names")
    interactive, failed = sys.stdin.isatty(), False

    def ask(prompt: str) -> str:
        line = input(prompt if interactive else "")
        if session.echoes:
            echo(one_line(line))
        return line

    session = QueueAdminSession(os.path.abspath(device), ask)
    while True:
        try:
            for printed in session.perform(ask("> ")):
                echo(one_line(printed))
        except EOFError:
            raise SystemExit(int(failed and not interactive)) from None
        except (Error, UnicodeError) as error:
            failed = True
            warn(f"qmadmin: {error}")
