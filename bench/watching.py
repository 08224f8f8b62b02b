"""Measures the throughput that is lost while a browser and Prometheus poll the console."""

import contextlib
import sys
import time
from collections.abc import Iterator
from functools import partial

import psutil

from bench.harness import TRANSPORTS, Row, domain, in_turns, running, wait_for
from bench.peers import Echo, blocking
from bench.speed import SMALL, WINDOW
from poolmgr import Pending
from poolmgr.testing import Domain

_TURN_SECONDS = 2.0
_ROUNDS = 30
_WATCHER = """
import pathlib, sys, time, httpx

token = pathlib.Path(sys.argv[2], "console.token").read_text().strip()
client = httpx.Client(base_url=sys.argv[1], headers={"Authorization": f"Bearer {token}"}, trust_env=False)
while True:
    for path in ("/metrics", "/"):
        client.get(path, timeout=None).raise_for_status()
    print(flush=True)
    time.sleep(1)
"""
_CONSOLE = f'console COMMAND="{sys.executable} -m poolmgr console --listen 127.0.0.1:0"'


def watching() -> Iterator[Row]:
    for transport in TRANSPORTS:
        with contextlib.ExitStack() as stack:
            booted = stack.enter_context(domain(f'"bench.echo" RQADDR=Q MIN=2\n{_CONSOLE}', transport))
            url, status = _url(booted), booted.status()
            watcher = stack.enter_context(running(sys.executable, "-c", _WATCHER, url, status["state_dir"]))
            if not watcher.stdout.readline():
                raise RuntimeError("the watcher did not start")
            (pid,) = [server["pid"] for server in status["servers"] if server["name"] == "console"]
            console = psutil.Process(pid)
            stack.callback(console.resume)
            echo = blocking(partial(booted.client.submit, "ECHO"), Pending.result)
            turn = partial(_rate, echo, [console, watcher])
            rates = in_turns({"watched": partial(turn, True), "alone": partial(turn, False)}, _ROUNDS)
            if watcher.poll() is not None:
                raise RuntimeError("the watcher has died")
        measure = f"Throughput while watched, {transport}"
        yield Row(measure, "/s", rates["watched"], "unwatched", rates["alone"], at_least=0.97)


def _url(booted: Domain) -> str:
    wait_for(lambda: "the console is at " in booted.output())
    return booted.output().partition("the console is at ")[2].split()[0]


def _rate(echo: Echo, watchers: list[psutil.Process], watched: bool) -> float:
    for process in watchers:
        (process.resume if watched else process.suspend)()
    start, count = time.perf_counter(), 0
    while (seconds := time.perf_counter() - start) < _TURN_SECONDS:
        echo.flood(SMALL, 16 * WINDOW, WINDOW)
        count += 16 * WINDOW
    return count / seconds
