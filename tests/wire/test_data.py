"""The values that msgpack lacks arrive as they were sent, and bad ones are refused."""

import contextlib
import enum
import subprocess
import sys
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy
import pydantic
import pydantic.v1
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgpack import ExtType, Timestamp, packb

from poolmgr.wire.codec import Malformed, decode, encode

OSLO = ZoneInfo("Europe/Oslo")
HASHABLE = [
    datetime(2027, 1, 6, 1, 2, 3, 4),
    datetime.max.replace(tzinfo=UTC),
    datetime(2026, 10, 25, 2, 30, tzinfo=OSLO),
    datetime(2026, 10, 25, 2, 30, tzinfo=OSLO, fold=1),
    datetime(2027, 3, 28, 2, 30, tzinfo=OSLO),  # the clocks skip this time
    datetime(2027, 1, 6, tzinfo=timezone(timedelta(hours=-5), "EST")),
    date.min,
    time(1, 2, 3, 4, fold=1),
    time(1, tzinfo=OSLO),
    time(1, tzinfo=timezone(timedelta(minutes=90))),
    timedelta.max,
    timedelta(microseconds=-1),
    Decimal("-1.10"),
    Decimal("Infinity"),
    UUID(int=7),
    frozenset({(1, frozenset({date.max}))}),
]
GRID = numpy.arange(24_000).reshape(20, 30, 40)
RECORD = numpy.dtype([("a", "u1"), ("b", ">f8", (2,)), ("c", [("d", "U2")])], align=True)
ARRAYS = [
    *(
        numpy.arange(6).astype(kind)
        for kind in ("?", ">i2", "f2", "g", "c16", "S3", "U3", "M8[ns]", "m8[2D]")
    ),
    *(GRID, GRID.T, GRID[::-2, 1:, ::3], GRID[0, 0, ::2], GRID[:0], numpy.array(1.5)),
    numpy.broadcast_to(1, (3, 3)),
    numpy.ones(3, RECORD),
]


def trip(data):
    return decode(encode(data))


def extension(kind, body):
    return ExtType(80, b"poolmgr" + kind + body)


def array(dtype, shape, elements=b"", order="C"):
    description = packb([dtype, shape, order])
    return extension(b"A", len(description).to_bytes(2) + description + elements)


def test_values_arrive_as_they_were_sent_also_as_keys_and_members():
    for value in HASHABLE:
        data = [value, {value: 1, (value, 2): 2}, {value}]
        assert repr(trip(data)) == repr(data)


def test_arrays_keep_their_dtype_shape_and_order_and_are_writable():
    payload = encode({"arrays": ARRAYS, "after": 1})
    for sent, got in zip(ARRAYS, decode(payload)["arrays"], strict=True):
        assert (got.dtype, got.shape) == (sent.dtype, sent.shape) and (got == sent).all()
        assert got.flags.writeable and got.flags.aligned and numpy.isfortran(got) == numpy.isfortran(sent)
        got[...] = numpy.zeros((), got.dtype)
    assert all((got == sent).all() for sent, got in zip(ARRAYS, decode(payload)["arrays"], strict=True))


def test_scalars_enums_dataclasses_and_models_become_plain():
    class Day(enum.Enum):
        FIRST = date.min

    @dataclass(frozen=True)
    class Point:
        x: object

    class New(pydantic.BaseModel):
        point: Point
        file: Path
        link: pydantic.HttpUrl

    class Old(pydantic.v1.BaseModel):
        day: Day

    scalars = [numpy.int8(1), numpy.longdouble(0.5), numpy.True_, numpy.datetime64("2027-01-06", "ns")]
    assert repr(trip(scalars)) == repr([1, 0.5, True, datetime(2027, 1, 6)])
    assert trip([Old(day=Day.FIRST), {Point(1)}]) == [{"day": date.min}, [{"x": 1}]]
    new = New(point=Point(Day.FIRST), file="/a", link="http://localhost/")
    assert trip(new) == {"point": {"x": date.min}, "file": "/a", "link": "http://localhost/"}


def test_an_applications_own_extensions_pass_unchanged():
    own = [Timestamp(1, 2), *(ExtType(code, data) for code in range(128) for data in (b"", b"D2027-01-06"))]
    assert repr(trip(own)) == repr(own)
    assert repr(trip([date.min, own])) == repr([date.min, own])


def test_what_would_lose_something_is_not_sent():
    @dataclass
    class Loop:
        next: object = None

    loop, nested = Loop(), frozenset()
    loop.next = loop
    for _ in range(16):
        nested = frozenset({nested})
    arrays = [numpy.array([None]), numpy.zeros(1, [("a", "O")]), numpy.ma.array([1]), numpy.clongdouble(1)]
    for data in [
        *arrays,
        loop,
        Loop,
        nested,
        Decimal("1E+9999999"),
        [date.min, 2**64],
        pydantic.SecretStr("a"),
    ]:
        with pytest.raises(TypeError, match="cannot send"):
            encode(data)


def test_the_documented_formats_are_read():
    assert (trip(array("<i2", [1, 2], b"\1\0\2\0")) == [[1, 2]]).all()
    stale = extension(b"T", packb(["2027-01-06T12:00:00+05:00", "Europe/Oslo", 0, None]))
    assert repr(trip(stale)) == repr(datetime(2027, 1, 6, 8, tzinfo=OSLO))


def test_bad_extensions_are_refused_without_being_quoted():
    nested = extension(b"F", b"\x90")
    for _ in range(500):
        nested = extension(b"F", packb([nested]))
    zones = ["hunter2", "../hunter2", "Europe", "os.path/hunter2", 1]
    for bad in [
        *(extension(bytes([kind]), b"hunter2") for kind in b"TtDPNUSFA?"),
        *(extension(b"T", packb(["2027-01-06T12:00:00", zone, 0, None])) for zone in zones),
        extension(b"", b""),
        extension(b"N", b"1E+999999999"),
        extension(b"N", b"1" * 2**20),
        extension(b"P", packb([2**62, 0, 0])),
        extension(b"S", packb([{}])),
        nested,
        array("|O8", [1], bytes(8)),
        array({"fields": [["a", "O", 0]], "itemsize": 8}, [1], bytes(8)),
        array({"fields": [["a", "<i8", 4]], "itemsize": 8}, [1], bytes(8)),
        array("<i8", [2], bytes(8)),
        array("<i8", [-1], bytes(8)),
        array("<i8", [2**40, 0]),
        array("|S0", [2**20]),
    ]:
        with pytest.raises(Malformed) as caught:
            trip(bad)
        assert "hunter2" not in str(caught.value)


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(st.sampled_from([*HASHABLE, *ARRAYS[:9], ARRAYS[-1]]), st.integers(0, 200), st.integers(0, 255))
def test_a_damaged_value_is_read_or_refused(value, place, byte):
    payload = bytearray(encode(value))
    payload[place % len(payload)] = byte
    with contextlib.suppress(Malformed):
        assert encode(decode(bytes(payload)))


def test_numpy_is_imported_only_for_an_array():
    program = f"""
import sys
from poolmgr.wire.codec import Malformed, decode, encode
decode(encode([1, "a"]))
assert "poolmgr.wire.extensions" not in sys.modules
encode(decode({encode(HASHABLE)}))
assert not {{"numpy", "pydantic"}} & set(sys.modules)
sys.modules["numpy"] = None
try:
    decode({encode(ARRAYS[0])})
except Malformed as error:
    print(error)
"""
    assert "numpy is not installed" in subprocess.check_output([sys.executable, "-c", program], text=True)
