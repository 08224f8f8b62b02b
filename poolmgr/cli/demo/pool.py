"""Shows a pool that grows under a burst of orders, and then shrinks."""

import tempfile
import time
from pathlib import Path

from poolmgr.cli.output import echo
from poolmgr.errors import Error
from poolmgr.testing import Domain

_UBB = """\
*SERVERS
shop  RQADDR="ORDERS" MIN=2 MAX=6 CLOPT="-A -p 2,1:5,1"
"""
_SHOP = """\
import time
import poolmgr

@poolmgr.service
def ORDER(number):
    time.sleep(0.1)
    return number
"""
_ORDERS = 240
_POLL_INTERVAL = 0.5
_TIMEOUT = 25.0


def show() -> None:
    echo(_UBB)
    echo("-p 2,1:5,1 means: spawn after 1 s with more than 5 waiting; decay after 1 s with fewer than 2.")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "demo.ubb").write_text(_UBB)
        Path(folder, "shop.py").write_text(_SHOP)
        with Domain(Path(folder, "demo.ubb")) as domain:
            echo(f"Booted. Sending {_ORDERS} orders at once, of 0.1 s each.\n")
            orders = [domain.client.submit("ORDER", number) for number in range(_ORDERS)]
            try:
                peak, final = _watch(domain)
            except KeyboardInterrupt:
                for order in reversed(orders):
                    order.cancel()
                raise
            answered = sum(order.result() == number for number, order in enumerate(orders))
    echo(f"\nIt grew to {peak} servers and shrank to {final}; {answered} of {_ORDERS} orders were answered.")
    echo("Shut down and cleaned up. To start your own: poolmgr init myapp")


def _watch(domain: Domain) -> tuple[int, int]:
    """Print the pool's size until it has settled, and return its peak and final sizes."""
    echo(" time  waiting  servers")
    start, peak, printed = time.monotonic(), 0, 0
    while (elapsed := time.monotonic() - start) < _TIMEOUT:
        (queue,) = domain.status()["queues"]
        decisions = [event["message"] for event in domain.events() if event["event"] in ("spawn", "decay")]
        row = f"{elapsed:4.1f}s  {queue['depth']:7}  {'#' * queue['servers']:{queue['max'] + 1}}"
        echo(f"{row}  {'; '.join(decisions[printed:])}".rstrip())
        peak, printed = max(peak, queue["servers"]), len(decisions)
        if queue["done"] == _ORDERS and queue["servers"] == queue["min"]:
            return peak, queue["servers"]
        time.sleep(_POLL_INTERVAL - (time.monotonic() - start) % _POLL_INTERVAL)
    raise Error(f"the pool had not settled after {_TIMEOUT:g} s; is this machine very busy?")
