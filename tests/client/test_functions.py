"""Calls that name a service by its function, and AsyncClient inside a concurrent server."""

import asyncio
import subprocess
import sys
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import numpy
import pytest
from support.domains import REPOSITORY, failure, wait_for

import poolmgr
from poolmgr.cli.domain.call import _print

APP = """
import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass

import poolmgr

client = poolmgr.AsyncClient()
waiting, everyone = [], asyncio.Event()

@dataclass
class Point:
    x: int

@poolmgr.service("MOVE", typed=True)
async def move(point: Point) -> Point:
    return Point(point.x + 1)

@poolmgr.service(typed=True)
async def LINE(length: int) -> AsyncIterator[Point]:
    for x in range(length):
        yield Point(x)

@poolmgr.service(typed=True, batch=4)
def POINTS(xs: list[int]) -> list[Point]:
    return [Point(x) for x in xs]

@poolmgr.service
def UNTYPED() -> Point:
    return Point(0)

@poolmgr.service
async def MEET(count):
    waiting.append(None)
    if len(waiting) == count:
        everyone.set()
    await everyone.wait()
    return [poolmgr.current_request().id, await client.call(ROOT), *[it async for it in client.stream(ROOT)]]

@poolmgr.service
async def ROOT():
    return poolmgr.current_request().root

@poolmgr.service
async def OUTER():
    await client.call(INNER)

@poolmgr.service
async def INNER():
    open("started", "w").close()
    try:
        await asyncio.Future()
    except asyncio.CancelledError:
        open("cancelled", "w").close()
        raise
"""

TALK = """
import poolmgr

@poolmgr.service
def COUNT(start):
    talk = poolmgr.conversation()
    for number in range(start, talk.receive()):
        talk.send(number)
    return "done"
"""


@pytest.fixture(scope="module")
def client(shared):
    shared.write("app.py", APP)
    shared.write("talk.py", TALK)
    return shared.boot("app CONCURRENCY=500\ntalk CONV=Y")


@pytest.fixture(scope="module")
def app():
    module = type(sys)("app")
    exec(APP, vars(module))
    return module


@pytest.fixture
def run(shared, client):
    async def with_client(test):
        async with poolmgr.AsyncClient(shared.home.address) as client:
            return await test(client)

    return lambda test: asyncio.run(with_client(test))


def test_a_typed_services_reply_has_its_annotated_type(client, app):
    point = app.Point
    assert client.call(app.move, point(1)) == client.submit(app.move, point(1)).result() == point(2)
    assert list(client.map(app.POINTS, [1, 2])) == [point(1), point(2)]
    assert client.call(app.LINE, 2) == list(client.stream(app.LINE, 2)) == [point(0), point(1)]
    assert list(client.stream(app.move, point(1))) == [point(2)]
    assert client.send(app.move, point(1)) is None
    assert client.call("MOVE", point(-1)) == client.call(app.UNTYPED) == {"x": 0}


def test_a_reply_that_does_not_fit_the_callers_annotation(client):
    @poolmgr.service("LINE", typed=True)
    def outdated(length: int) -> list[str]: ...

    error = failure(client.call, outdated, 1)
    assert (error.code, error.outcome) == ("TPEOTYPE", "failed") and "result[0]" in error.message


def test_a_function_that_is_no_service_is_refused(client):
    with pytest.raises(TypeError, match=r"len is not marked with @poolmgr\.service"):
        client.call(len, "a")


def test_async_calls_by_function(run, app):
    async def test(client):
        assert await client.call(app.move, app.Point(1)) == app.Point(2)
        assert [point async for point in client.stream(app.LINE, 1)] == [app.Point(0)]

    run(test)


def test_mypy_accepts_right_uses_and_rejects_wrong_ones():
    command = [sys.executable, "-m", "mypy", Path(__file__).with_name("typed_uses.py")]
    result = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_each_task_of_a_server_calls_on_behalf_of_its_own_request(run):
    async def test(client):
        return await asyncio.gather(*(client.call("MEET", 200) for _ in range(200)))

    replies = run(test)
    assert len({own for own, _, _ in replies}) == 200
    assert all(own == called == streamed for own, called, streamed in replies)


def test_cancelling_a_task_cancels_its_call_and_the_calls_that_it_made(shared, run):
    async def test(client):
        task = asyncio.create_task(client.call("OUTER"))
        await asyncio.to_thread(wait_for, (shared.folder / "started").exists)
        task.cancel()
        await asyncio.to_thread(wait_for, (shared.folder / "cancelled").exists)

    run(test)


def test_an_async_conversation(run):
    async def test(client):
        async with client.connect("COUNT", 1) as talk:
            await talk.send(3, give=True)
            assert not talk.my_turn
            assert [await talk.receive(), await talk.receive(), await talk.result()] == [1, 2, "done"]
            with pytest.raises(EOFError):
                await talk.receive()
        talk = await client.connect("COUNT", 1)
        await talk.close()
        with pytest.raises(poolmgr.CallError, match="TPEBADDESC"):
            await talk.result()
        with pytest.raises(poolmgr.CallError, match="TPENOENT"):
            await client.connect("NOPE")

    run(test)


@pytest.mark.parametrize(
    ("value", "text", "as_json"),
    [
        (date(2027, 1, 6), "2027-01-06", '"2027-01-06"'),
        (Decimal("1.10"), "1.10", '"1.10"'),
        ({UUID(int=0): timedelta(minutes=1)}, None, '{"00000000-0000-0000-0000-000000000000": 60.0}'),
        ({10, 9}, None, "[9, 10]"),
        ({1, "a"}, None, '["a", 1]'),
        (numpy.eye(2, dtype=int), None, "[[1, 0], [0, 1]]"),
        (numpy.array(["2027-01-06"], "M8[ns]"), None, '["2027-01-06T00:00:00.000000000"]'),
    ],
)
def test_the_command_prints_richer_values(capsys, value, text, as_json):
    _print(value, as_json=False)
    _print(value, as_json=True)
    assert capsys.readouterr().out.splitlines() == [text or as_json, as_json]
