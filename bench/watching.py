"""What it costs to be watched."""

import sys
import time
from collections.abc import Iterator
from functools import partial

import psutil

from bench.harness import TRANSPORTS, Row, domain, in_turns, running
from bench.peers import Echo, blocking
from bench.speed import SMALL
from poolmgr import Pending

_WINDOW = 128
_TURN = 2.0  # seconds
_ROUNDS = 15
_WATCHER = """
import sys, time
from poolmgr.client import admin
from poolmgr.client.home import home_of_server
from poolmgr.console.metrics import exposition

while True:
    exposition(admin.ask(home_of_server(sys.argv[1], "bench"), "status"))
    print(flush=True)
    time.sleep(1)
"""


def watching() -> Iterator[Row]:
    for transport in TRANSPORTS:
        with (
            domain('"bench.echo" RQADDR=Q MIN=2', transport) as booted,
            running(sys.executable, "-c", _WATCHER, booted.status()["address"]) as watcher,
        ):
            if not watcher.stdout.readline():
                raise RuntimeError("the watcher did not start")
            echo = blocking(partial(booted.client.submit, "ECHO"), Pending.result)
            turn = partial(_rate, echo, watcher)
            rates = in_turns({"watched": partial(turn, True), "alone": partial(turn, False)}, _ROUNDS)
            if watcher.poll() is not None:
                raise RuntimeError("the watcher has died")
        measure = f"Throughput while watched, {transport}"
        yield Row(measure, "/s", rates["watched"], "unwatched", rates["alone"], at_least=0.97)


def _rate(echo: Echo, watcher: psutil.Popen, watched: bool) -> float:
    (watcher.resume if watched else watcher.suspend)()
    start, count = time.perf_counter(), 0
    while (seconds := time.perf_counter() - start) < _TURN:
        echo.flood(SMALL, 16 * _WINDOW, _WINDOW)
        count += 16 * _WINDOW
    return count / seconds
