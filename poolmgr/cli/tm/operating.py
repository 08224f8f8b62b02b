"""tmboot and tmshutdown."""

import contextlib
import io
import os
from typing import Any

from poolmgr.cli.config_file import checked
from poolmgr.cli.domain import boot, shutdown
from poolmgr.cli.output import echo, echo_changes
from poolmgr.cli.tm import flags as flagging
from poolmgr.client import admin
from poolmgr.core.operations.selection import Selection
from poolmgr.errors import Error
from poolmgr.runtime.directory import NotFound, RuntimeDir, find
from poolmgr.supervisor.bootstrap import BootHandle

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


def _running(config: str) -> RuntimeDir | None:
    with contextlib.suppress(NotFound):
        return find(config)
    return None


def _boot(config: str, part: list[str], *, only_supervisor: bool) -> None:
    home = _running(config)
    if part or not (home or only_supervisor):
        boot.command.main([config, *part], standalone_mode=False)
    elif home:
        echo_changes(
            [] if only_supervisor else admin.request(home, "boot", part={}), False, "it is already running"
        )
    else:
        launch = BootHandle(checked(config, "not booted"), Selection(nothing=True))
        while not launch.booted:
            if launch.ended(0.01):
                raise launch.failure() or Error("the domain was shut down before it was ready")
        echo(f"{launch.home.name} is ready, with no servers")


def _shut_down(config: str, part: list[str], wait: str | None, *, servers: bool, supervisor: bool) -> None:
    home = _running(config)
    if home and not part and not supervisor:
        result: dict[str, Any] = admin.request(
            home, "stop", part={}, wait=None if wait is None else float(wait)
        )
        echo_changes(result["changes"], False, "they are already stopped")
    elif home and not part and not servers and admin.request(home, "board")["servers"]:
        raise Error("servers are still running; stop them first, with -S")
    else:
        shutdown.command.main(["-c", config, *part, *(["-w", wait] if wait else [])], standalone_mode=False)
