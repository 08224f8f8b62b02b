"""A newly forked server: its user, folder, output and environment, and then its program."""

import contextlib
import faulthandler
import os
import pwd
import signal
from typing import NoReturn

from poolmgr.config.settings import Kind
from poolmgr.runtime import linux
from poolmgr.runtime.process import IGNORED_BY_PYTHON, set_title
from poolmgr.runtime.spawn_request import SpawnRequest
from poolmgr.runtime.status_page import StatusPage, own_traceback
from poolmgr.server import exiting, loader
from poolmgr.server.api import registry
from poolmgr.server.spawn.output import OutputFile
from poolmgr.server.spawn.preload import Preloaded
from poolmgr.server.worker import Worker


def live(
    order: SpawnRequest, notes: StatusPage, files: list[OutputFile], preloaded: Preloaded | None
) -> NoReturn:
    launch = order.launch
    try:
        if preloaded is not None:
            preloaded.mark_cancelled()
        _settle_in(order, files)
        if launch.kind in (Kind.EXECUTABLE, Kind.COMMAND):
            _execute(order)
        set_title(f"{order.domain} {order.name} {order.group}/{order.srvid}")
        faulthandler.enable(notes.fd)
        faulthandler.register(linux.SIGSTACK, notes.fd)
        registry.order = order
        registry.serve = lambda: Worker(order, loader.offered(launch, None), notes, files).run()
        with exiting.ending_forks():
            services = loader.load(launch) if preloaded is None else preloaded.services
        if not registry.ready:
            Worker(order, services, notes, files).run()
    except SystemExit as stop:
        status = exiting.status_of(stop)
    except BaseException as error:
        status, account = 1, explain(error)
        notes.leave(account)
        exiting.say(account)
    else:
        exiting.leave(0)
    exiting.crash(status, notes)


def explain(error: BaseException) -> str:
    return f"{error}\n" if isinstance(error, loader.StartupError) else own_traceback(error)


def _settle_in(order: SpawnRequest, files: list[OutputFile]) -> None:
    launch, keeper = order.launch, os.getppid()
    os.setpgid(0, 0)  # so that a program which signals its own group spares the keeper
    if launch.nice:
        os.nice(launch.nice)
    if launch.user is not None:
        _become(launch.user)
    linux.die_with_parent(keeper)  # after the change of user, which would undo it
    for file in files:
        file.redirect()
    os.environ.update(POOLMGR_CALLER=order.caller, POOLMGR_GROUP=order.group, POOLMGR_SRVID=str(order.srvid))


def _become(user: str) -> None:
    account = pwd.getpwnam(user)
    if account.pw_uid != os.geteuid():
        if os.geteuid() != 0:
            raise loader.StartupError(f"USER={user} needs the domain to be booted by root")
        os.initgroups(user, account.pw_gid)
        os.setgid(account.pw_gid)
        os.setuid(account.pw_uid)


def _execute(order: SpawnRequest) -> NoReturn:
    launch = order.launch
    os.chdir(launch.directory)
    if launch.kind is Kind.EXECUTABLE:
        os.environ["POOLMGR_IDENTITY"] = order.identity
        _refuse_oracles(launch.program)
    for number in IGNORED_BY_PYTHON:  # exec would keep them ignored
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execv(launch.program, [launch.program, *launch.args])
    except OSError as error:
        raise loader.StartupError(f"cannot run {launch.program}: {error.strerror}") from None


def _refuse_oracles(path: str) -> None:
    with contextlib.suppress(OSError, ValueError), open(path, "rb") as file:
        head = file.read(2**22)  # the names of the libraries that it needs are near the start
        if head.startswith(b"\x7fELF") and b"\0libtux.so" in head:
            raise loader.StartupError(
                f"{path} is linked against Oracle's libtux, and only Tuxedo can run it; "
                "rewrite it on poolmgr.atmi or the wire protocol"
            )
