"""A process that has imported the runtime, and under PRELOAD the program too, and forks a server on request.

It opens no ZeroMQ context, since libzmq does not survive a fork.
"""

import gc
import io
import json
import os
import signal
import socket
import sys
from dataclasses import astuple
from typing import NoReturn

import poolmgr.client.blocking  # noqa: F401  (shared by every server that calls another)
from poolmgr import linux
from poolmgr.config.codec import revive
from poolmgr.server import birth, keeper, program
from poolmgr.server.order import Order, Ties
from poolmgr.server.output import Output
from poolmgr.title import set_title
from poolmgr.wire.channel import line, messages


def main() -> NoReturn:
    """Takes its title, the supervisor's pid and its ties as arguments."""
    title, supervisor, ties = sys.argv[1], int(sys.argv[2]), Ties(**json.loads(sys.argv[3]))
    linux.die_with_parent(supervisor)
    for fd in astuple(ties):
        os.set_inheritable(fd, False)
    set_title(title)
    assert isinstance(sys.stdout, io.TextIOWrapper)
    sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")
    channel = socket.socket(fileno=os.dup(ties.channel))
    orders = messages(channel)
    services = None
    for message in orders:
        order = revive(Order, message)
        if order.launch.preload and services is None:
            services = _preload(order, channel)
        gc.freeze()  # or a collection in a server would touch, and so copy, every shared page
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel reaps the keepers
        if os.fork() == 0:
            orders.close()
            channel.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            birth.live(order, keeper.fork_server(order, ties), services)
    os._exit(0)


def _preload(order: Order, channel: socket.socket) -> dict[str, program.Handler]:
    """What the import prints goes to the first server's log."""
    printed = linux.memory_file("poolmgr-output")
    saved = {fd: os.dup(fd) for fd in (1, 2)}
    for fd in saved:
        os.dup2(printed, fd)
    output = Output(order, os.getpid())
    services, account = None, ""
    try:
        services = program.load(order.launch)
    except BaseException as error:
        account = birth.explain(error)
    sys.stdout.flush()
    sys.stderr.flush()
    output.add(os.pread(printed, os.fstat(printed).st_size, 0) + account.encode(errors="replace"))
    output.close()
    if services is None:
        channel.sendall(line({"failed": account}))
        os._exit(1)
    for fd, original in saved.items():
        os.dup2(original, fd)
        os.close(original)
    os.close(printed)
    return services


if __name__ == "__main__":
    main()
