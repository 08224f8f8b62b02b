import asyncio

import pytest
from support.domains import kill, wait_for

import poolmgr

pytestmark = pytest.mark.transports

APP = """
import asyncio
from lab import *

domain = poolmgr.AsyncClient()
ticks = []

@poolmgr.on_start
async def start_ticking():
    async def tick():
        while True:
            await asyncio.sleep(0.01)
            if Path("tick").exists():
                return note("ticked", "yes")
    ticks.append(asyncio.create_task(tick()))

@poolmgr.service
async def BOTH(data):
    replies = await asyncio.gather(*(domain.call("INNER", each) for each in data))
    return [poolmgr.current_request().service, *replies]

@poolmgr.service
async def DECLINE():
    raise poolmgr.ServiceFailure("no")
"""


@pytest.fixture(scope="module")
def address(shared):
    shared.write("app.py", APP)
    shared.boot('app RQADDR=Q\nlab CLOPT="-s INNER:ECHO"')
    return shared.home.address


@pytest.fixture
def run(address):
    async def with_client(test):
        async with poolmgr.AsyncClient(address) as client:
            return await test(client)

    return lambda test: asyncio.run(with_client(test))


async def verdict(awaitable):
    with pytest.raises(poolmgr.CallError) as caught:
        await awaitable
    return caught.value.code, caught.value.outcome


def test_call_send_submit_and_map(shared, run):
    async def test(client):
        names = [f"task{number}" for number in range(200)]
        assert await asyncio.gather(*(client.call("MARK", name) for name in names)) == names
        assert await client.send("ECHO") is None
        assert await (await client.submit("ECHO", 1)).result() == 1
        assert [each async for each in client.map("ECHO", range(50), window=4)] == list(range(50))
        assert await verdict(client.call("NOPE")) == ("TPENOENT", "not_run")
        assert shared.journal()[-200:] == names

    run(test)


def test_async_services_share_a_loop_that_runs_between_requests(shared, run):
    async def test(client):
        assert [await client.call("BOTH", [1, 2]) for _ in range(2)] == [["BOTH", 1, 2]] * 2
        assert await verdict(client.call("DECLINE")) == ("TPESVCFAIL", "failed")

    run(test)
    shared.write("tick")
    wait_for(lambda: shared.journal("ticked"))


def test_cancelling_a_task_cancels_its_call_and_loses_no_other_reply(shared, run):
    async def test(client):
        held, kept, dropped = [
            await client.submit(*call) for call in (("HOLD", "open"), ("ECHO", 1), ("MARK", "no"))
        ]
        for awaitable in (kept.result(), client.call("MARK", "no")):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(awaitable, 0.02)
        assert await dropped.cancel()
        shared.write("open")
        assert await held.result() and await kept.result() == 1 and await client.call("ECHO", 2) == 2
        assert "no" not in shared.journal()

    run(test)


def test_one_client_serves_successive_loops_and_supervisors(shared, address):
    client = poolmgr.AsyncClient(address)

    async def test():
        pending = await client.submit("HOLD", "released")
        wait_for(lambda: "released" in shared.journal())
        kill(shared.status()["pid"])
        shared.write("released")
        assert await pending.result() in shared.pids()
        assert await client.call("ECHO", 2) == 2

    assert asyncio.run(client.call("ECHO", 1)) == 1
    asyncio.run(test())
