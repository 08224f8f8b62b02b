"""Echo servers on poolmgr, and on the standard library's process pool."""

import contextlib
import multiprocessing
from collections.abc import Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from functools import partial

from bench.echo import ECHO
from bench.harness import domain, supervisor_of
from bench.peers import Echo, blocking
from poolmgr import Pending


@contextlib.contextmanager
def poolmgr(transport: str) -> Iterator[Echo]:
    with domain('"bench.echo" RQADDR=Q MIN=2', transport) as booted:
        submit, call = partial(booted.client.submit, "ECHO"), partial(booted.client.call, "ECHO")
        yield blocking(submit, Pending.result, call, supervisor_of(booted))


@contextlib.contextmanager
def executor() -> Iterator[Echo]:
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        yield blocking(lambda payload: pool.submit(ECHO, payload), Future.result)
