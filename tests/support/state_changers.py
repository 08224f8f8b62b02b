"""Batch processes that change their runner, and one that prints what it finds."""

import asyncio
import ctypes
import decimal
import faulthandler
import fcntl
import io
import json
import logging
import multiprocessing
import os
import resource
import signal
import socket
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

log = logging.getLogger("state_changers")
log.addHandler(logging.StreamHandler())
executor = ThreadPoolExecutor(1)
kept = []


def perform(run):
    """Runs the statements in the parameter `code`."""
    exec(run.params["code"], globals(), {"run": run})


def look(run):
    found = {
        "handlers": [str(signal.getsignal(number)) for number in range(1, 32)],
        "mask": sorted(signal.pthread_sigmask(signal.SIG_BLOCK, ())),
        "alarm": signal.alarm(0),
        "environment": {key: value for key, value in os.environ.items() if not key.startswith("POOLMGR_")},
        "zone": time.tzname,
        "stdin": sys.stdin.read(),
        "stdout": [sys.stdout.encoding, os.get_blocking(1)],
        "python": [sys.getrecursionlimit(), socket.getdefaulttimeout()],
        "logging": [str(logging.root.handlers), log.getEffectiveLevel(), log.propagate],
        "temporary": tempfile.gettempdir(),
        "decimal": str(decimal.Decimal(1) / 3),
        "start method": multiprocessing.get_start_method(allow_none=True),
        "event loop": event_loop_works(),
        "status": subprocess.run(["sh", "-c", "exit 3"], check=False).returncode,
    }
    print(json.dumps(found, sort_keys=True))
    log.warning("logged")
    os.system("umask; pwd; nice; id; cat /proc/self/limits")


def event_loop_works():
    try:
        return asyncio.get_event_loop().run_until_complete(asyncio.sleep(0, True))
    except RuntimeError:  # From Python 3.14 on, no loop is made on demand.
        return False


async def asynchronous(run):
    pass


def insert(run):
    """Commit only in a second attempt, or if the parameter `end` says so."""
    connection = sqlite3.connect("app.db", timeout=0)
    import colorsys  # noqa: F401  (an import in the middle of a run must not make its locals permanent)

    connection.execute("CREATE TABLE IF NOT EXISTS t (x)")
    connection.execute("INSERT INTO t VALUES (1)")
    if run.attempt > 1 or run.params["end"] == "commit":
        connection.commit()
    elif run.params["end"] == "raise":
        raise ValueError("bad row")


def use_pool(method):
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        pool.submit(print, "from the pool", flush=True).result()


def chatter():
    while True:
        print("chatter")
        time.sleep(0.01)


# The code that `perform` runs uses these.
__all__ = ["ctypes", "faulthandler", "fcntl", "io", "resource", "threading"]
