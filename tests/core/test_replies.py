"""The limit on unread replies, and their part in a shutdown."""

import pytest
from support.fake_shell import FakeShell

MIB = 2**20


@pytest.fixture
def shell():
    return FakeShell("app", "MAXREPLYBYTES 8M")


@pytest.fixture
def readers(shell):
    return shell.clients


def send(shell, readers, name, *sizes):
    for size in sizes:
        readers.reply(name, size, shell.now)
    shell.advance()


def test_a_stopped_client_loses_its_newest_replies_and_is_refused_until_it_has_caught_up(shell, readers):
    send(shell, readers, b"a", *[MIB] * 10)
    shell.wait(0.4)
    assert not readers.buffer.shed
    shell.wait(0.4)
    assert readers.buffer.is_over_limit(b"a") and 7 * MIB < readers.buffer.held_bytes <= 8 * MIB
    shell.after_step = lambda: readers.read(b"a")
    shell.wait(1)
    assert readers.received[b"a"] == ["ok"] * 7 + ["shed"] * 3
    assert not readers.buffer.is_over_limit(b"a") and not readers.buffer.held_bytes


def test_stopped_clients_are_disconnected_largest_first_when_the_transport_holds_too_much(shell, readers):
    for name, size in ((b"a", 3), (b"b", 6), (b"c", 4), (b"d", 5)):
        send(shell, readers, name, size * MIB)
    shell.wait(1)
    assert set(readers.disconnected) == {b"b", b"d"} and readers.buffer.held_bytes == 7 * MIB


@pytest.mark.parametrize(("others", "large"), [(1, "ok"), (5, "shed")])
def test_clients_that_read_are_never_disconnected_and_small_replies_pass_them(shell, readers, others, large):
    for number in range(others):
        send(shell, readers, bytes([number]), 60 * MIB)
    send(shell, readers, b"b", 100, MIB, 100)
    shell.after_step = lambda: readers.check(shell.now)
    shell.wait(1)
    assert readers.received.pop(b"b") == ["ok", large, "ok"] and not readers.disconnected
    assert list(readers.received.values()) == [["ok"]] * others


def test_a_shutdown_waits_for_a_client_that_reads_and_gives_up_on_one_that_does_not(shell, readers):
    send(shell, readers, b"slow", *[100] * 3)
    send(shell, readers, b"stopped", 100)
    shell.wait(100)
    shell.begin(shell.domain.shutdown())
    for disconnected in ([], [b"stopped"], [b"stopped"]):
        shell.wait(29)
        assert not shell.stopped and readers.disconnected == disconnected
        readers.read(b"slow", 1)
    shell.wait(0.2)
    assert shell.stopped and readers.received[b"slow"] == ["ok"] * 3
    assert [event for _, event, message in shell.events if "30 s" in message] == ["client_abandoned"]


def test_a_shutdown_gives_up_on_every_client_when_its_wait_is_over(shell, readers):
    send(shell, readers, b"a", 100)
    shell.domain.limit_shutdown(shell.now + 5)
    shell.begin(shell.domain.shutdown())
    shell.wait(4.9)
    assert not shell.stopped
    shell.wait(0.3)
    assert shell.stopped and readers.disconnected == [b"a"]
