"""A service that takes as long as it is told to."""

import time

import poolmgr


@poolmgr.service
def WORK(seconds: float) -> None:
    time.sleep(seconds)
