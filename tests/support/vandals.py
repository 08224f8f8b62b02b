"""Batch processes that change their runner, and one that prints what it finds."""

import ctypes
import fcntl
import io
import json
import logging
import multiprocessing
import os
import resource
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

log = logging.getLogger("vandals")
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
        "status": subprocess.run(["sh", "-c", "exit 3"], check=False).returncode,
    }
    print(json.dumps(found, sort_keys=True))
    log.warning("logged")
    os.system("umask; pwd; nice; id; cat /proc/self/limits")


def use_pool(method):
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        pool.submit(print, "from the pool", flush=True).result()


def chatter():
    while True:
        print("chatter")
        time.sleep(0.01)


__all__ = ["ctypes", "fcntl", "io", "resource", "threading"]  # for the code that `perform` runs
