"""Echo servers on poolmgr, and on the standard library's process pool."""

import contextlib
import multiprocessing
from collections.abc import Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from functools import partial

from bench.echo import ECHO
from bench.harness import domain
from bench.peers import Echo, blocking
from poolmgr import Pending


@contextlib.contextmanager
def poolmgr(transport: str) -> Iterator[Echo]:
    with domain('"bench.echo" RQADDR=Q MIN=2', transport) as booted:
        client = booted.client
        yield blocking(partial(client.submit, "ECHO"), Pending.result, partial(client.call, "ECHO"))


@contextlib.contextmanager
def executor() -> Iterator[Echo]:
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        yield blocking(lambda payload: pool.submit(ECHO, payload), Future.result)
