"""The standby: the installed version's watchdog, from its start until it takes a domain over.

Its standard input is a socket to the old supervisor, and its standard output is the domain's error log.
Until it has reported, its standard error is a file from which the supervisor learns why it failed.
"""

import importlib
import os
import socket
import sys
from dataclasses import replace
from typing import Any

from poolmgr.errors import Error
from poolmgr.runtime import code_copy, code_importer, linux
from poolmgr.runtime.board import Board
from poolmgr.runtime.process import set_title
from poolmgr.supervisor.handles import DomainHandles
from poolmgr.supervisor.upgrade.progress import Progress, Step
from poolmgr.wire.json_lines import line


def main() -> None:
    old = DomainHandles.inherited()
    set_title(f"{old.directory.name} standby watchdog")
    os.close(old.fds.code)
    fd, code = code_copy.create()
    handles, board = replace(old, code=code, fds=replace(old.fds, code=fd)), Board(old.fds.board)
    if not code_copy.is_empty(fd):
        code_importer.install(fd)
    if code.digest == old.code.digest:
        _report_and_wait(code)
        return
    from poolmgr.supervisor.watchdog import Watchdog  # from the copy, like all that follows

    _require_servers_can_load()
    try:
        _converted(board)
    except Error as error:
        sys.exit(str(error))
    _report_and_wait(code)
    progress = Progress.read(board)
    if progress.step is Step.HANDING_OVER and progress.standby == linux.Process.of(os.getpid()):
        linux.Process(*board.supervisor.read()).wait()
        if not (board.back_up() and board.replace_saved(*_converted(board))):
            sys.exit("the board has no room for the converted state; raise `ulimit -f` or LimitFSIZE")
        Watchdog(handles).run()


def _require_servers_can_load() -> None:
    """Import what a server runs. A child does it, since the supervisor must not inherit those modules."""
    if (child := os.fork()) == 0:
        importlib.import_module("poolmgr.server.spawn.template")
        os._exit(0)
    if os.waitpid(child, 0)[1]:
        sys.exit(1)


def _converted(board: Board) -> tuple[dict[str, Any], dict[int, Any]]:
    from poolmgr.core.domain import convert_saved, settings_in

    state, records = board.load(), board.records()
    convert_saved(state, list(records.values()))
    settings_in(state)
    return state, records


def _report_and_wait(code: code_copy.Code) -> None:
    """Tell the old supervisor what is installed, and wait until it has decided or died."""
    os.dup2(1, 2)
    with socket.socket(fileno=os.dup(0)) as channel, open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
        try:
            channel.sendall(
                line({"version": code.version, "digest": code.digest, "migrations": code.migrations})
            )
            channel.recv(1)
        except ConnectionError:
            pass
