"""Shows three machines that share a burst of orders, and go on when one of them is killed."""

import contextlib
import shutil
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from poolmgr.bridge.loopback import nats_server
from poolmgr.cli.output import echo
from poolmgr.errors import Error
from poolmgr.testing import Domain

_UBB = """\
*RESOURCES
DOMAINID  demo
NATS      "{url}"

*SERVERS
shop  RQADDR="ORDERS" MIN=3

*SERVICES
ORDER  RETRIES=1
"""
_SHOP = """\
import os, time
import poolmgr

@poolmgr.service
def ORDER():
    time.sleep(0.1)
    return os.environ["POOLMGR_MACHINE"]
"""
_NAMES = "a", "b", "c"
_ORDERS = 500
_POLL_INTERVAL = 0.5


def show() -> None:
    if not (program := shutil.which("nats-server") or shutil.which("nats-server", path="/usr/sbin")):
        raise Error("this demonstration needs nats-server on PATH; on Debian, run `apt install nats-server`")
    with contextlib.ExitStack() as stack:
        url = stack.enter_context(nats_server(program))
        file = Path(stack.enter_context(tempfile.TemporaryDirectory()), "demo.ubb")
        file.write_text(_UBB.format(url=url))
        file.with_name("shop.py").write_text(_SHOP)
        echo(file.read_text())
        first, _, last = (stack.enter_context(Domain(file, nats=url, machine=name)) for name in _NAMES)
        echo(f"Booted machines a, b and c. Sending {_ORDERS} orders of 0.1 s each, all to a.\n")
        orders = [first.client.submit("ORDER") for _ in range(_ORDERS)]
        stack.callback(lambda: [order.cancel() for order in reversed(orders) if not order.done()])
        echo(" time  answered  " + "".join(f"{name:8}" for name in _NAMES).rstrip())
        start, is_killed = time.monotonic(), False
        while (answered := sum(order.done() for order in orders)) < _ORDERS:
            states = (
                f"{it['queues'][0]['busy']} busy" if it["queues"] else it["state"]
                for it in first.status()["machines"]
            )
            columns = "".join(state.ljust(8) for state in states).rstrip()
            echo(f"{time.monotonic() - start:4.1f}s  {answered:8}  {columns}")
            if not is_killed and answered > _ORDERS // 4:
                is_killed = True
                _kill(last)
                echo("       Killed every process of c.")
            time.sleep(_POLL_INTERVAL)
        counts = Counter(order.result() for order in orders)
    shares = ", ".join(f"{counts[name]} by {name}" for name in _NAMES)
    echo(f"\n{counts.total()} of {_ORDERS} orders were answered: {shares}.")
    echo("RETRIES=1 let the orders that c had begun run again elsewhere. Shut down and cleaned up.")


def _kill(domain: Domain) -> None:
    """Stop every process before any is killed, so that none restarts another."""
    watchdog = psutil.Process(domain.status()["watchdog"])
    processes = [watchdog, *watchdog.children(recursive=True)]
    for end in (psutil.Process.suspend, psutil.Process.kill):
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                end(process)
