"""`typed=True` converts data to a service's annotations, or names the fields that do not fit."""

import enum
import sys
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field
from datetime import date
from typing import Annotated, Literal, NotRequired, TypedDict
from uuid import UUID

import numpy
import pydantic
import pytest
from numpy.typing import NDArray

from poolmgr import Forward
from poolmgr.client.services import MARK, ServiceMark
from poolmgr.server.loader import StartupError
from poolmgr.server.typed import TypedSignature
from poolmgr.wire.annotations import reply_adapter
from poolmgr.wire.codec import Malformed, encode


class Size(enum.Enum):
    SMALL = "s"


@dataclass
class Line:
    item: str
    count: int = 1
    size: Size = Size.SMALL


class Order(pydantic.BaseModel):
    lines: list[Line]
    due: date = pydantic.Field(alias="dueDate")


class Address(TypedDict):
    city: str
    floor: NotRequired[int]


@dataclass
class Image:
    pixels: NDArray[numpy.uint8]
    tags: list[str] = field(default_factory=list)


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]


def signature(argument, result=None, batch=False):
    def SERVICE(data: argument) -> result: ...

    return TypedSignature(SERVICE, batch)


def refusal(annotation, data):
    with pytest.raises(Malformed) as caught:
        signature(annotation).convert(data)
    return str(caught.value)


@pytest.mark.parametrize(
    ("annotation", "data", "expected"),
    [
        (float, "0.5", 0.5),
        (tuple[int, str], [1, "a"], (1, "a")),
        (dict[str, Line] | None, {"a": {"item": "tea", "size": "s"}}, {"a": Line("tea")}),
        (list[Address], [{"city": "Oslo"}], [{"city": "Oslo"}]),
        (Order, {"lines": [], "due": "2027-01-06"}, Order(lines=[], dueDate=date(2027, 1, 6))),
        (Order, {"lines": [], "dueDate": "2027-01-06"}, Order(lines=[], dueDate=date(2027, 1, 6))),
    ],
)
def test_data_is_converted(annotation, data, expected):
    assert signature(annotation).convert(data) == expected


def test_each_bad_field_is_named_without_its_value():
    message = refusal(Order, {"lines": [{"item": "tea", "count": "hunter2"}, {"size": "hunter2"}]})
    places = [problem.partition(":")[0] for problem in message.split("; ")]
    assert places == ["data.lines[0].count", "data.lines[1].item", "data.lines[1].size", "data.dueDate"]
    assert "hunter2" not in message
    pet = Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]
    assert "hunter2" not in refusal(pet, {"kind": "hunter2"})
    assert refusal(UUID, "hunter2") == "data: Input should be a valid UUID"
    assert refusal(list[int], ["x"] * 1000).endswith("; and 980 more")


def test_arrays_can_be_annotated():
    array = numpy.ones(3, numpy.float32)
    assert signature(numpy.ndarray).convert(array) is array
    assert signature(NDArray[numpy.float32] | None).convert(array) is array
    image = signature(Image).convert({"pixels": [[1, 2]]})
    assert (type(image), image.pixels.dtype, image.pixels.tolist()) == (Image, numpy.uint8, [[1, 2]])
    assert refusal(Image, {"pixels": [256]}) == "data.pixels: Input should be an array of uint8"
    assert refusal(numpy.ndarray, "text") == "data: Input should be an array"


def test_a_result_is_checked():
    typed = signature(None, Line | Forward)
    assert typed.dump({"item": "tea"}) == Line("tea")
    assert typed.dump(Forward("OTHER")) == Forward("OTHER")
    with pytest.raises(TypeError, match=r"result\.count"):
        typed.dump(Line("tea", "many"))


def test_a_batchs_annotations_apply_to_each_request():
    typed, error = signature(list[int], list[Line | Exception], batch=True), LookupError()
    assert (typed.convert("1"), typed.dump({"item": "tea"}), typed.dump(error)) == (1, Line("tea"), error)


def test_a_caller_gets_the_annotated_reply_or_item():
    def plain(data) -> Line: ...

    def batched(data) -> list[Line]: ...

    def streaming(data) -> Iterator[Line]:
        yield

    async def awaiting(data) -> "AsyncIterator[Line]":
        yield

    setattr(batched, MARK, ServiceMark("BATCHED", typed=True, batch=8))
    for function in (plain, batched, streaming, awaiting):
        assert reply_adapter(function)({"item": "tea"}) == Line("tea")
    assert reply_adapter(plain) is reply_adapter(plain)


def test_annotations_that_cannot_work_are_refused_at_start():
    with pytest.raises(StartupError, match="SERVICE has typed=True, but the annotation Missing cannot"):
        signature("Missing")
    with pytest.raises(StartupError, match="batch's argument must be annotated as list"):
        signature(int, batch=True)


def test_an_old_or_missing_pydantic_is_refused_at_start(monkeypatch):
    monkeypatch.setattr(pydantic, "VERSION", "1.10.2")
    with pytest.raises(StartupError, match=r"needs pydantic 2\.11 or later, and this interpreter has 1\.10"):
        signature(int)
    monkeypatch.setitem(sys.modules, "pydantic", None)
    with pytest.raises(StartupError, match="has none"):
        signature(int)


class Public(pydantic.BaseModel):
    name: str = pydantic.Field(alias="userName")


class Private(Public):
    password: str


@dataclass
class Page:
    users: list[Public]


@pytest.mark.parametrize(
    ("annotation", "wrap"),
    [(Public, lambda it: it), (list[Public | None], lambda it: [it]), (Page, lambda it: Page([it]))],
)
def test_a_result_loses_the_fields_that_its_annotation_leaves_out(annotation, wrap):
    def service() -> annotation: ...

    sent = encode(TypedSignature(service, batch=False).dump(wrap(Private(userName="ann", password="secret"))))
    assert b"ann" in sent and b"secret" not in sent


def test_a_union_keeps_the_subclass_that_it_names():
    def service() -> Public | Private: ...

    user = Private(userName="ann", password="secret")
    assert TypedSignature(service, batch=False).dump(user) == user
