"""No bytes from a peer give anything but a value or Malformed."""

import contextlib
import socket

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from poolmgr import ServiceFailure
from poolmgr.wire import headers
from poolmgr.wire.codec import Malformed, decode, decode_header, encode
from poolmgr.wire.native.framing import FrameReader, prefix

seeded = settings(derandomize=True, deadline=None, max_examples=200, database=None)

scalars = st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.text() | st.binary()
values = st.recursive(
    scalars | st.floats(allow_nan=False),
    lambda inner: st.lists(inner) | st.dictionaries(scalars, inner),
    max_leaves=8,
)
KEYS = "v id service priority timeout expires deadline services slots inline hooks code message rcode ran"
any_header = st.dictionaries(st.sampled_from(KEYS.split()), st.just(1) | values | st.floats(), max_size=6)


@st.composite
def damaged(draw):
    data = bytearray(msgpack.packb(draw(any_header)))
    for _ in range(draw(st.integers(0, 3))):
        data[draw(st.integers(0, len(data) - 1))] = draw(st.integers(0, 255))
    return bytes(data)


@seeded
@given(values)
def test_data_survives_the_trip(data):
    assert decode(encode(data)) == data


@seeded
@given(st.binary() | damaged())
def test_any_frame_is_read_or_refused(frame):
    with contextlib.suppress(Malformed):
        decode(frame)
    try:
        header = decode_header(frame)
    except Malformed:
        return
    checks = [
        lambda: isinstance(hash(headers.call_id(header)), int),
        lambda: 0 < len(headers.service(header.get("service"))) <= 255,
        lambda: headers.priority(header.get("priority")) in (None, *range(1, 101)),
        lambda: (deadline := headers.deadline(header, 0.0)) is None or deadline == deadline,
        lambda: headers.read_ready(header).slots >= 1,
        lambda: isinstance(headers.read_error(header).message, str),
    ]
    for check in checks:
        with contextlib.suppress(Malformed):
            assert check()


def test_a_key_nested_beyond_pythons_stack_is_refused():
    with pytest.raises(Malformed):
        decode(b"\x81" + b"\x91" * 1010 + b"\x01\x01")


def test_a_boolean_rcode_goes_as_an_integer():
    assert headers.read_error({"rcode": ServiceFailure(rcode=True).rcode}).rcode == 1


@seeded
@given(st.lists(st.sampled_from([0, 1, 100, 2**14, 2**14 + 1, 70_000]), max_size=4), st.randoms())
def test_a_native_stream_gives_the_same_messages_however_it_is_cut(sizes, random):
    sent = [({"id": number}, bytes([number]) * size) for number, size in enumerate(sizes)]
    parts = [(msgpack.packb(header), payload) for header, payload in sent]
    stream, received = b"".join(prefix(len(h), len(p)) + h + p for h, p in parts), []
    near, far = socket.socketpair()
    with near, far:
        near.setblocking(False)
        inlet = FrameReader(near)
        while stream:
            count = far.send(stream[: random.choice([1, 7, 9, 5000, 100_000])])
            stream = stream[count:]
            with contextlib.suppress(BlockingIOError):
                while True:
                    received += inlet.read()
    assert received == sent
