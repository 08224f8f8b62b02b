"""A pool that grows and shrinks."""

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
_LOOK = 0.5
_LONGEST = 25.0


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
                most, left = _watch(domain)
            except KeyboardInterrupt:
                for order in reversed(orders):
                    order.cancel()
                raise
            answered = sum(order.result() == number for number, order in enumerate(orders))
    echo(f"\nIt grew to {most} servers and shrank to {left}; {answered} of {_ORDERS} orders were answered.")
    echo("Shut down and cleaned up. To start your own: poolmgr init myapp")


def _watch(domain: Domain) -> tuple[int, int]:
    """Returns the most servers, and the last number."""
    echo(" time  waiting  servers")
    start, most, told = time.monotonic(), 0, 0
    while (elapsed := time.monotonic() - start) < _LONGEST:
        (queue,) = domain.status()["queues"]
        decisions = [event["message"] for event in domain.events() if event["event"] in ("spawn", "decay")]
        row = f"{elapsed:4.1f}s  {queue['depth']:7}  {'#' * queue['servers']:{queue['max'] + 1}}"
        echo(f"{row}  {'; '.join(decisions[told:])}".rstrip())
        most, told = max(most, queue["servers"]), len(decisions)
        if queue["done"] == _ORDERS and queue["servers"] == queue["min"]:
            return most, queue["servers"]
        time.sleep(_LOOK - (time.monotonic() - start) % _LOOK)
    raise Error(f"the pool had not settled after {_LONGEST:g} s; is this machine very busy?")
