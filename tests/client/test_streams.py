import asyncio
import gc
import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.domains import failure, kill, verdict, wait_for

import poolmgr
from poolmgr.wire.headers import STREAM_WINDOW

pytestmark = pytest.mark.transports

APP = """
import itertools
from lab import *

@poolmgr.service
def COUNT(count):
    yield from range(count)

@poolmgr.service
def ENDLESS(name):
    try:
        for number in itertools.count():
            yield number
    finally:
        note("closed", name)
        note(name, number)

@poolmgr.service
def LARGE(count):
    for _ in range(count):
        yield bytes(2**20)

@poolmgr.service
def GATED(gates):
    for gate in gates:
        await_file(gate)
        yield gate

@poolmgr.service
def BREAKS(count):
    yield from range(count)
    raise poolmgr.ServiceFailure("enough", rcode=3)

@poolmgr.service
def OWN_QUEUE():
    try:
        return list(client.stream("COUNT", 1))
    except poolmgr.CallError as error:
        return error.code
"""


@pytest.fixture(scope="module")
def client(shared):
    shared.write("app.py", APP)
    return shared.boot("app RQADDR=Q")


@pytest.fixture
def run(shared, client):
    async def with_client(test):
        async with poolmgr.AsyncClient(shared.home.address) as client:
            return await test(client)

    return lambda test: asyncio.run(with_client(test))


def closed(site, name):
    """Waits for the generator to be closed. Returns the last number that it reached."""
    return int(wait_for(lambda: site.journal(name))[0])


def test_items_come_in_order(client):
    for count in (0, 1, STREAM_WINDOW, 5000):
        assert list(client.stream("COUNT", count)) == list(range(count))
    assert [len(item) for item in client.stream("LARGE", 12)] == [2**20] * 12


def test_a_plain_services_reply_is_one_item(client):
    assert list(client.stream("ECHO", [1, 2])) == [[1, 2]]
    assert list(client.stream("ECHO")) == [None]


def test_an_error_comes_after_the_items_before_it(client):
    stream = client.stream("BREAKS", 300)
    assert list(itertools.islice(stream, 300)) == list(range(300))
    error = failure(next, stream)
    assert (error.code, error.outcome, error.data, error.rcode) == ("TPESVCFAIL", "failed", "enough", 3)
    assert list(stream) == []
    assert verdict(list, client.stream("NOPE")) == ("TPENOENT", "not_run")


def test_a_reader_that_pauses_also_pauses_the_generator(shared, client):
    with client.stream("ENDLESS", "paused") as stream:
        assert list(itertools.islice(stream, 1000)) == list(range(1000))
        for _ in range(5):  # each of these gives the generator time to run on
            shared.status()
    assert 999 <= closed(shared, "paused") <= 1000 + STREAM_WINDOW
    assert list(stream) == []


def test_leaving_closes_the_generator(shared, client):
    for _ in client.stream("ENDLESS", "break"):
        break
    closed(shared, "break")
    with pytest.raises(ZeroDivisionError):
        for number in client.stream("ENDLESS", "exception"):
            1 / number
    closed(shared, "exception")
    cycle = [client.stream("ENDLESS", "garbage")]
    cycle.append(cycle)
    assert next(cycle[0]) == 0
    del cycle
    gc.collect()
    closed(shared, "garbage")
    assert client.call("ECHO", 1) == 1


def test_closing_the_client_ends_its_stream(shared, client):
    other = shared.client()
    stream = other.stream("ENDLESS", "client")
    assert next(stream) == 0
    other.close()
    assert verdict(list, stream) == ("TPEBADDESC", "unknown")
    closed(shared, "client")


def test_the_timeout_covers_only_the_wait_for_an_item(shared, client):
    shared.write("first")
    stream = client.stream("GATED", ["first", "second", "third"], timeout=0.5)
    assert next(stream) == "first"
    # The only server is busy, so this call shows that more than the stream's timeout has passed.
    assert verdict(client.call, "ECHO", timeout=0.6) == ("TPETIME", "not_run")
    shared.write("second")
    assert next(stream) == "second"
    assert verdict(next, stream) == ("TPETIME", "unknown")
    shared.write("third")


def test_threads_share_a_client(client):
    with ThreadPoolExecutor(4) as threads:
        counts = threads.map(lambda count: len(list(client.stream("COUNT", count))), range(600, 608))
        assert list(counts) == list(range(600, 608))


def test_a_stream_from_a_servers_own_queue_is_a_deadlock(client):
    assert client.call("OWN_QUEUE") == "TPEBLOCK"


def test_async_items_and_errors(run):
    async def test(client):
        assert [item async for item in client.stream("COUNT", 1000)] == list(range(1000))
        items = []
        with pytest.raises(poolmgr.CallError, match=r"TPESVCFAIL \(failed\)"):
            async for item in client.stream("BREAKS", 3):
                items.append(item)
        assert items == [0, 1, 2]

    run(test)


def test_async_leaving_closes_the_generator(shared, run):
    async def read(client, name, started, pause):
        async for _ in client.stream("ENDLESS", name):
            started.set()
            if pause:
                await asyncio.Future()

    async def test(client):
        async for _ in client.stream("ENDLESS", "async-break"):
            break
        await asyncio.to_thread(closed, shared, "async-break")
        async with client.stream("ENDLESS", "async-with") as stream:
            assert await anext(stream) == 0
        closed(shared, "async-with")
        for name, pause in (("reading", False), ("between-items", True)):
            task = asyncio.create_task(read(client, name, started := asyncio.Event(), pause))
            await started.wait()
            task.cancel()
            await asyncio.to_thread(closed, shared, name)

    run(test)


def test_the_command_prints_items_as_they_come(shared, client):
    shared.write("one")
    command = shared.start("call", "GATED", '["one", "two"]', "--json")
    assert command.stdout.readline() == '"one"\n'
    shared.write("two")
    assert command.communicate() == ('"two"\n', "") and command.returncode == 0


def test_a_lost_supervisor_ends_a_stream_after_its_items(shared, client):
    stream, items = client.stream("ENDLESS", "lost"), []
    assert next(stream) == 0
    kill(shared.status()["pid"])
    assert verdict(items.extend, stream) == ("TPESYSTEM", "unknown")
    assert items == list(range(1, len(items) + 1))
