"""A newly forked server: its user, folder, output and environment, and then its program."""

import contextlib
import faulthandler
import os
import pwd
import signal
import sys
from typing import NoReturn

from poolmgr import linux
from poolmgr.config.settings import Kind, Launch
from poolmgr.server import program
from poolmgr.server.api import marks
from poolmgr.server.notes import Notes, own_traceback
from poolmgr.server.order import Order
from poolmgr.server.serve import Worker
from poolmgr.title import set_title


def live(order: Order, notes: Notes, preloaded: dict[str, program.Handler] | None) -> NoReturn:
    launch = order.launch
    try:
        _settle_in(order)
        if launch.kind in (Kind.EXECUTABLE, Kind.COMMAND):
            _execute(order)
        set_title(f"{order.domain} {order.name} {order.group}/{order.srvid}")
        faulthandler.enable(notes.fd)
        faulthandler.register(linux.SIGSTACK, notes.fd)
        marks.order = order
        marks.serve = lambda: Worker(order, program.offered(launch, None), notes).run()
        services = program.load(launch) if preloaded is None else preloaded
        if not marks.ready:
            Worker(order, services, notes).run()
    except SystemExit:
        raise
    except BaseException as error:
        account = explain(error)
        notes.leave(account)
        sys.stderr.write(account)
        sys.exit(1)
    sys.exit(0)


def explain(error: BaseException) -> str:
    return f"{error}\n" if isinstance(error, program.Unservable) else own_traceback(error)


def _settle_in(order: Order) -> None:
    launch, keeper = order.launch, os.getppid()
    os.setpgid(0, 0)  # so that a program which signals its own group spares the keeper
    if launch.nice:
        os.nice(launch.nice)
    if launch.user is not None:
        _become(launch.user)
    linux.die_with_parent(keeper)  # after the change of user, which would undo it
    _redirect(launch)
    os.environ.update(POOLMGR_CALLER=order.caller, POOLMGR_GROUP=order.group, POOLMGR_SRVID=str(order.srvid))


def _become(user: str) -> None:
    account = pwd.getpwnam(user)
    if account.pw_uid != os.geteuid():
        if os.geteuid() != 0:
            raise program.Unservable(f"USER={user} needs the domain to be booted by root")
        os.initgroups(user, account.pw_gid)
        os.setgid(account.pw_gid)
        os.setuid(account.pw_uid)


def _redirect(launch: Launch) -> None:
    for target, path in ((1, launch.stdout), (2, launch.stderr)):
        if path is not None:
            fd = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
            os.dup2(fd, target)
            os.close(fd)


def _execute(order: Order) -> NoReturn:
    launch = order.launch
    os.chdir(launch.directory)
    if launch.kind is Kind.EXECUTABLE:
        os.environ["POOLMGR_IDENTITY"] = order.identity
        _refuse_oracles(launch.program)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec would keep that
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execv(launch.program, [launch.program, *launch.args])
    except OSError as error:
        raise program.Unservable(f"cannot run {launch.program}: {error.strerror}") from None


def _refuse_oracles(path: str) -> None:
    with contextlib.suppress(OSError, ValueError), open(path, "rb") as file:
        head = file.read(2**22)  # the names of the libraries that it needs are near the start
        if head.startswith(b"\x7fELF") and b"\0libtux.so" in head:
            raise program.Unservable(
                f"{path} is linked against Oracle's libtux, and only Tuxedo can run it; "
                "rewrite it on poolmgr.atmi or the wire protocol"
            )
