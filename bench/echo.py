"""The server that every poolmgr measurement calls."""

import time

import poolmgr


@poolmgr.service
def ECHO(data: bytes) -> bytes:
    return data


@poolmgr.service
def SLEEP(seconds: float) -> float:
    time.sleep(seconds)
    return time.monotonic()
