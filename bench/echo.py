"""The server that every poolmgr measurement calls."""

import time

import poolmgr

SPIN_SECONDS = 0.0005


@poolmgr.service
def ECHO(data: bytes) -> bytes:
    return data


@poolmgr.service
def SLEEP(seconds: float) -> float:
    time.sleep(seconds)
    return time.monotonic()


@poolmgr.service
def SPIN(data: bytes) -> tuple[bytes, float]:
    """Use SPIN_SECONDS of CPU, and return the time used. The clock stops while the thread is off its core."""
    start = time.thread_time()
    while (used := time.thread_time() - start) < SPIN_SECONDS:
        pass
    return data, used
