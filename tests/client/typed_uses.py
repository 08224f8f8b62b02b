"""test_functions.py checks this file with mypy. An `ignore` that hides no error is itself an error."""

from collections.abc import AsyncIterator, Iterator
from typing import Any, TypedDict, assert_type

import poolmgr


class Order(TypedDict):
    item: str
    count: int


@poolmgr.service(typed=True)
async def SAVE(order: Order) -> int:
    return order["count"]


@poolmgr.service
def PLAIN(number: int) -> str:
    return str(number)


@poolmgr.service("OTHER", typed=True)
async def AWAITED(number: int) -> str:
    return str(number)


@poolmgr.service
def YIELDS(number: int) -> Iterator[str]:
    yield str(number)


@poolmgr.service
async def ASYNC_YIELDS(number: int) -> AsyncIterator[str]:
    yield str(number)


@poolmgr.service(batch=8)
def BATCH(numbers: list[int]) -> list[str | ValueError]:
    return [str(number) for number in numbers]


@poolmgr.service(batch=8)
async def ASYNC_BATCH(numbers: list[int]) -> list[str]:
    return [str(number) for number in numbers]


@poolmgr.service
def LISTS(numbers: list[float]) -> list[str]:
    return [str(number) for number in numbers]


@poolmgr.service
def BARE() -> str:
    return ""


@poolmgr.service
async def ASYNC_BARE() -> str:
    return ""


@poolmgr.service
def BARE_YIELDS() -> Iterator[str]:
    yield ""


def right(client: poolmgr.Client, earlier: poolmgr.Pending) -> None:
    assert_type(client.call("NAME", object(), timeout=1, priority=2, route="a"), Any)
    assert_type(earlier.result(), Any)
    assert_type(client.call(PLAIN, 1, timeout=1), str)
    assert_type(client.call(AWAITED, 1), str)
    assert_type(client.call(YIELDS, 1), list[str])
    assert_type(client.call(ASYNC_YIELDS, 1), list[str])
    assert_type(client.call(BATCH, 1), str)
    assert_type(client.call(ASYNC_BATCH, 1), str)
    assert_type(client.call(LISTS, [1, 2]), list[str])
    assert_type(client.call(SAVE, {"item": "tea", "count": 1}), int)
    assert_type(client.map(SAVE, [{"item": "tea", "count": 1}]), Iterator[int])
    assert_type(client.call(BARE), str)
    assert_type(client.call(ASYNC_BARE), str)
    assert_type(client.call(BARE_YIELDS), list[str])
    assert_type(client.submit(AWAITED, 1).result(), str)
    assert_type(client.submit(YIELDS, 1).result(), list[str])
    assert_type(client.map(PLAIN, range(3), window=2), Iterator[str])
    assert_type(client.map(BATCH, [1]), Iterator[str])
    assert_type(next(client.stream(YIELDS, 1)), str)
    assert_type(next(client.stream(ASYNC_YIELDS, 1)), str)
    assert_type(next(client.stream(BARE_YIELDS)), str)
    assert_type(next(client.stream(LISTS, [])), list[str])
    client.send(PLAIN, 1)
    client.send(BATCH, 1)
    client.send(ASYNC_BARE, priority=1)


def wrong(client: poolmgr.Client) -> None:
    client.call(PLAIN, "1")  # type: ignore
    client.call(PLAIN)  # type: ignore
    client.call(PLAIN, 1, timout=1)  # type: ignore
    client.call(AWAITED, "1")  # type: ignore
    client.call(YIELDS, "1")  # type: ignore
    client.call(BATCH, "1")  # type: ignore
    client.call(BATCH, [1])  # type: ignore
    client.call(ASYNC_BATCH, [1])  # type: ignore
    client.call(SAVE, {"item": "tea"})  # type: ignore
    client.call(BARE, 1)  # type: ignore
    client.submit(PLAIN, "1")  # type: ignore
    client.map(PLAIN, ["1"])  # type: ignore
    client.send(PLAIN, "1")  # type: ignore
    client.send(BATCH, [1])  # type: ignore
    client.stream(YIELDS, "1")  # type: ignore


async def right_with_asyncio(client: poolmgr.AsyncClient) -> None:
    assert_type(await client.call(PLAIN, 1), str)
    assert_type(await client.call(AWAITED, 1), str)
    assert_type(await client.call(ASYNC_YIELDS, 1), list[str])
    assert_type(await client.call(BARE), str)
    assert_type(await (await client.submit(BATCH, 1)).result(), str)
    assert_type(client.map(PLAIN, [1]), AsyncIterator[str])
    assert_type(client.map(LISTS, client.map("NAME", [1])), AsyncIterator[list[str]])
    async with client.stream(ASYNC_YIELDS, 1) as stream:
        async for item in stream:
            assert_type(item, str)
    await client.send(AWAITED, 1)


async def wrong_with_asyncio(client: poolmgr.AsyncClient) -> None:
    await client.call(AWAITED, "1")  # type: ignore
    await client.submit(BATCH, "1")  # type: ignore
    client.map(PLAIN, ["1"])  # type: ignore
    await client.send(PLAIN, "1")  # type: ignore
    client.stream(ASYNC_YIELDS, "1")  # type: ignore
