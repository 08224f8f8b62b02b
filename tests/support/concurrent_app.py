"""An application with every kind of service. Each service's name begins with its server's group."""

import asyncio
import contextlib
import contextvars
import dataclasses
import functools
import itertools
import os
import sys
import threading
import time
from collections.abc import AsyncIterator

from lab import await_file, note

import poolmgr

GROUP = os.environ["POOLMGR_GROUP"]
label = contextvars.ContextVar("label", default="")
one_at_a_time = asyncio.Semaphore()
arrivals, ticks, made = [], [], {}


def service(function=None, **options):
    if function is None:
        return functools.partial(service, **options)
    return poolmgr.service(f"{GROUP}.{function.__name__}", **options)(function)


@poolmgr.on_start
async def start():
    global hooks_loop, ticker, all_here
    hooks_loop, all_here = asyncio.get_running_loop(), asyncio.Event()
    ticker = asyncio.create_task(tick())


async def tick():
    try:
        while True:
            ticks.append(None)
            await asyncio.sleep(0.05)
    finally:
        note("ticker", GROUP)


@poolmgr.on_reload
def reload_slowly():
    if GROUP in ("THREADS", "TASKS"):
        note("reloading", GROUP)
        await_file("reloaded")


@poolmgr.on_reload
async def reload_on_the_loop():
    assert asyncio.get_running_loop() is hooks_loop


if "around" in sys.argv:

    @poolmgr.around
    def outer(request):
        if request.priority == 13:
            raise PermissionError("not 13")
        token = label.set(label.get() + "outer ")
        try:
            yield
        except KeyError as error:
            raise poolmgr.ServiceFailure(f"no {error.args[0]}") from None
        finally:
            label.reset(token)


if "async" in sys.argv:

    @poolmgr.around
    async def inner():
        await asyncio.sleep(0)
        token = label.set(label.get() + "inner")
        with contextlib.suppress(ZeroDivisionError):
            try:
                yield
            finally:
                label.reset(token)


@service
def PID():
    return os.getpid()


@service
def TICKS():
    return len(ticks)


@service
def MADE(name):
    return made.get(name, 0)


@service
def CLOSE_LOOP():
    asyncio.get_event_loop().close()


@service
def HOLD(gate):
    note("ran", gate)
    await_file(gate)


@service
async def TWO_STEPS(name):
    note("first", name)
    while not os.path.exists(f"killed-{name}"):
        await asyncio.sleep(0.01)
    await asyncio.sleep(0.7)  # long enough for the supervisor to find that the caller has gone
    note("second", name)


@service
async def GROUPED():
    async def refuse():
        raise poolmgr.ServiceFailure("no")

    async with asyncio.TaskGroup() as group:
        group.create_task(refuse())


@service
def TIMED():
    return time.monotonic()


@service
async def MEET(count):
    arrivals.append(None)
    if len(arrivals) == count:
        all_here.set()
    await all_here.wait()
    async with one_at_a_time:
        await asyncio.sleep(0)
    return poolmgr.current_request().id, asyncio.get_running_loop() is hooks_loop


@service
async def WAIT(name):
    note("ran", name)
    try:
        while not os.path.exists(name):
            await asyncio.sleep(0.01)
    except asyncio.CancelledError:
        note("cancelled", name)
        raise
    note("finished", name)


@service
async def OVERRUN(how):
    if how == "blocks":
        time.sleep(100)
    while how == "ignores":
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.sleep(100)
    await asyncio.sleep(100)


@service
def ROOT():
    return poolmgr.current_request().root, threading.current_thread() is threading.main_thread()


@service
def NESTED():
    with poolmgr.Client() as client:
        return poolmgr.current_request().id, client.call(f"{GROUP}.ROOT")


@service
async def ANESTED():
    async with poolmgr.AsyncClient() as client:
        return poolmgr.current_request().id, await client.call(f"{GROUP}.ROOT")


def item(value):
    if value == "missing":
        raise KeyError(value)
    if value == "onward":
        return poolmgr.Forward("INLINE.MADE", "nothing")
    return label.get() if value == "label" else 1 // value if value == 0 else value


@service
def ONE(value):
    asyncio.run(asyncio.sleep(0))  # this fails if the function runs on an event loop
    return item(value)


@service
async def AONE(value):
    return item(value)


@service
def EACH(values):
    if values == "onward":
        return item(values)
    yield from map(item, values)


@service
async def AEACH(values):
    for value in values:
        yield item(value)


@service
def DECORATED(value):
    return AEACH(value) if isinstance(value, list) else AONE(value)


@service
def ENDLESS(order):
    name, size = order
    try:
        for made[name] in itertools.count(1):
            yield bytes(size)
    finally:
        note("closed", f"{name}:{made[name]}")


@service
async def AENDLESS(order):
    try:
        with contextlib.closing(ENDLESS(order)) as items:
            for value in items:
                yield value
    finally:
        await asyncio.sleep(0.001)
        note("cleaned", order[0])


@service
def STALL(gate):
    yield from range(3)
    await_file(gate)


@service
async def ASTALL(gate):
    for number in range(3):
        yield number
    await_file(gate)


@service
async def QUIET(name):
    yield 0
    await WAIT(name)


@service(batch=4, wait=60)
def BATCH(values):
    if "short" in values:
        return values[1:]
    return None if "none" in values else [KeyError(it) if it == "missing" else item(it) for it in values]


@service(batch=4, wait=60)
async def ABATCH(values):
    return BATCH(values)


@service(batch=4, wait=0.01)
def SIZE(values):
    return [len(values)] * len(values)


@dataclasses.dataclass
class Point:
    x: int


if "typed" in sys.argv:

    @service(typed=True, batch=2, wait=60)
    def DOUBLE(points: list[Point]) -> list[Point]:
        return [Point(2 * point.x) for point in points]

    @service(typed=True)
    async def LINE(end: Point) -> AsyncIterator[Point]:
        for x in range(end.x):
            yield Point(x)
        yield "the end"
