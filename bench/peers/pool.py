"""poolmgr itself, and the standard library's pool."""

import contextlib
import multiprocessing
from collections.abc import Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from functools import partial

from bench.echo import ECHO
from bench.harness import domain
from bench.peers import Echo, windowed
from poolmgr import Pending


@contextlib.contextmanager
def poolmgr(transport: str) -> Iterator[Echo]:
    with domain('"bench.echo" RQADDR=Q MIN=2', transport) as booted:
        client = booted.client
        yield Echo(
            partial(client.call, "ECHO"), windowed(partial(client.submit, "ECHO"), Pending.result).flood
        )


@contextlib.contextmanager
def executor() -> Iterator[Echo]:
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        yield windowed(lambda payload: pool.submit(ECHO, payload), Future.result)
