"""The limit on unread replies, and their part in a shutdown."""

import pytest
from support.desk import Desk
from support.readers import Readers

from poolmgr.core import stopping

MIB = 2**20


@pytest.fixture
def desk():
    return Desk("app")


@pytest.fixture
def readers(desk):
    return Readers(desk.domain.timers, 8 * MIB)


def send(desk, readers, name, *sizes):
    for size in sizes:
        readers.reply(name, size, desk.now)
    desk.settle()


def test_a_stopped_client_loses_its_newest_replies_and_is_refused_until_it_has_caught_up(desk, readers):
    send(desk, readers, b"a", *[MIB] * 10)
    desk.wait(0.4)
    assert not readers.buffer.shed
    desk.wait(0.4)
    assert readers.buffer.is_over_limit(b"a") and 7 * MIB < readers.buffer.held_bytes <= 8 * MIB
    desk.after_step = lambda: readers.read(b"a")
    desk.wait(1)
    assert readers.received[b"a"] == ["ok"] * 7 + ["shed"] * 3
    assert not readers.buffer.is_over_limit(b"a") and not readers.buffer.held_bytes


def test_stopped_clients_are_disconnected_largest_first_when_the_transport_holds_too_much(desk, readers):
    for name, size in ((b"a", 3), (b"b", 6), (b"c", 4), (b"d", 5)):
        send(desk, readers, name, size * MIB)
    desk.wait(1)
    assert set(readers.disconnected) == {b"b", b"d"} and readers.buffer.held_bytes == 7 * MIB


@pytest.mark.parametrize(("others", "large"), [(1, "ok"), (5, "shed")])
def test_clients_that_read_are_never_disconnected_and_small_replies_pass_them(desk, readers, others, large):
    for number in range(others):
        send(desk, readers, bytes([number]), 60 * MIB)
    send(desk, readers, b"b", 100, MIB, 100)
    desk.after_step = lambda: readers.check(desk.now)
    desk.wait(1)
    assert readers.received.pop(b"b") == ["ok", large, "ok"] and not readers.disconnected
    assert list(readers.received.values()) == [["ok"]] * others


def test_a_shutdown_waits_for_a_client_that_reads_and_gives_up_on_one_that_does_not(desk, readers):
    send(desk, readers, b"slow", *[100] * 3)
    send(desk, readers, b"stopped", 100)
    desk.wait(100)
    desk.begin(stopping.shutdown(desk.domain, readers.buffer))
    for disconnected in ([], [b"stopped"], [b"stopped"]):
        desk.wait(29)
        assert not desk.stopped and readers.disconnected == disconnected
        readers.read(b"slow", 1)
    desk.wait(0.2)
    assert desk.stopped and readers.received[b"slow"] == ["ok"] * 3
    assert [event for event, message in readers.events if "30 s" in message] == ["client_abandoned"]


def test_a_shutdown_gives_up_on_every_client_when_its_wait_is_over(desk, readers):
    send(desk, readers, b"a", 100)
    desk.domain.shutdown_deadline = desk.now + 5
    desk.begin(stopping.shutdown(desk.domain, readers.buffer))
    desk.wait(4.9)
    assert not desk.stopped
    desk.wait(0.3)
    assert desk.stopped and readers.disconnected == [b"a"]
