"""tmboot and tmshutdown."""

import contextlib
import io
import os
from typing import Any

from poolmgr.cli import boot, shutdown
from poolmgr.cli.checking import checked
from poolmgr.cli.terminal import say, say_changes
from poolmgr.cli.tm import flags as flagging
from poolmgr.client import admin
from poolmgr.client.home import Home, NotFound, find
from poolmgr.core.selection import Selection
from poolmgr.errors import Error
from poolmgr.supervisor.launch import Launch

_SELECTORS = "gsi"


def operate(command: str, words: list[str], config: str) -> None:
    booting = command == "tmboot"
    flags, _ = flagging.read(command, words, "yqASg:s:i:l:" + ("" if booting else "cw:k:"))
    if not os.path.exists(config):
        raise Error(f"{config} does not exist; write it with tmloadcf")
    if (
        not flags.get("i", "0").isdecimal()
        or not flags.get("w", "0").isdecimal()
        or flags.get("k", "KILL") not in ("TERM", "KILL")
    ):
        raise Error("-i and -w take a number, and -k takes TERM or KILL")
    if "l" in flags and flags["l"] != checked(config, "nothing was done").machine:
        raise Error(f"there is no machine {flags['l']}")
    if not flags.keys() & {*_SELECTORS, "A", "S", "l"}:
        flagging.confirm(flags, f"{'Boot' if booting else 'Shutdown'} all admin and server processes?")
    part = [word for letter in _SELECTORS if letter in flags for word in (f"-{letter}", flags[letter])]
    servers, supervisor = bool(flags.keys() & {"S", "l"}), "A" in flags
    with contextlib.redirect_stdout(io.StringIO()) if "q" in flags else contextlib.nullcontext():
        if booting:
            _boot(config, part, only_supervisor=supervisor and not servers)
        else:
            wait = flags.get("w", "0" if "k" in flags else None)
            _shut_down(
                config, part, wait, servers=servers or not supervisor, supervisor=supervisor or not servers
            )


def _running(config: str) -> Home | None:
    with contextlib.suppress(NotFound):
        return find(config)
    return None


def _boot(config: str, part: list[str], *, only_supervisor: bool) -> None:
    home = _running(config)
    if part or not (home or only_supervisor):
        boot.command.main([config, *part], standalone_mode=False)
    elif home:
        say_changes(
            [] if only_supervisor else admin.ask(home, "boot", part={}), False, "it is already running"
        )
    else:
        launch = Launch(checked(config, "not booted"), Selection(nothing=True))
        while not launch.booted:
            if launch.ended(0.01):
                raise launch.failure() or Error("the domain was shut down before it was ready")
        say(f"{launch.home.name} is ready, with no servers")


def _shut_down(config: str, part: list[str], wait: str | None, *, servers: bool, supervisor: bool) -> None:
    home = _running(config)
    if home and not part and not supervisor:
        result: dict[str, Any] = admin.ask(home, "stop", part={}, wait=None if wait is None else float(wait))
        say_changes(result["changes"], False, "they are already stopped")
    elif home and not part and not servers and admin.ask(home, "board")["servers"]:
        raise Error("servers are still running; stop them first, with -S")
    else:
        shutdown.command.main(["-c", config, *part, *(["-w", wait] if wait else [])], standalone_mode=False)
