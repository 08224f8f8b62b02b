"""The board keeps records of any size, and a failed write keeps the last one."""

import contextlib
import os
import random
import resource

import pytest
from support.domains import kill, wait_for

from poolmgr.runtime.board import NO_ENTRY, Board, create


@pytest.fixture
def fd():
    fd = create()
    yield fd
    os.close(fd)


def limit_file_size(size, pid=0):
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


@contextlib.contextmanager
def file_size_limit(size):
    limit_file_size(size)
    try:
        yield
    finally:
        limit_file_size(resource.RLIM_INFINITY)


def test_records_of_any_size_leave_each_other_alone(fd):
    board, rng = Board(fd), random.Random(1)
    entries = [board.add_entry() for _ in range(3)]
    cells = [
        board.selection,
        board.failure,
        *(cell for entry in entries for cell in (entry.record, entry.exit)),
    ]
    expected = [None] * len(cells)
    for step in range(400):
        index = rng.randrange(len(cells))
        expected[index] = [step, "x" * rng.choice([0, rng.randrange(400), rng.randrange(200_000)])]
        assert cells[index].write(expected[index])
        assert [cell.read() for cell in cells] == expected
    assert [entry.number for entry in Board(fd).entries()] == [entry.number for entry in entries]
    assert os.fstat(fd).st_size < len(cells) * 2 * 3 * 300_000


def test_a_failed_write_keeps_the_last_value_and_is_reported(fd):
    failures = []
    board = Board(fd, failures.append)
    board.save("a" * 5000)
    board.save("b" * 5000)
    with file_size_limit(4000):  # the write is cut short
        results = [board.save("c" * 5000), board.save("d" * 50_000), board.add_entry() is not NO_ENTRY]
    assert results == [False] * 3
    assert (board.load(), board.entries()) == ("b" * 5000, [])
    assert ["ulimit -f" in failure for failure in failures] == [True] * 3
    assert board.save("e" * 50_000)
    assert board.load() == "e" * 50_000


def survives_the_supervisor(site, count):
    pids = site.settled(count)
    kill(site.status()["pid"])
    wait_for(lambda: site.events("supervisor_restarted"))
    return site.settled(count) == pids


def test_a_domain_with_long_names_recovers_under_a_small_file_size_limit(site):
    name = "\U0001f600" * 60
    site.write(f"{name}/{name}.py", "from lab import *")
    site.configure(f'"{name}/{name}" MIN=3')
    site.run("boot", "app.ubb", preexec_fn=lambda: limit_file_size(2**18))
    assert survives_the_supervisor(site, 3)
    assert site.events("save_failed") == []


def test_boot_names_a_file_size_limit_that_is_too_small(site):
    site.configure("lab")
    assert (
        "ulimit -f" in site.run("boot", "app.ubb", status=1, preexec_fn=lambda: limit_file_size(2048)).stderr
    )
    assert not site.homes


def test_a_failed_save_is_logged_and_the_last_state_serves(site):
    site.configure("lab")
    site.run("boot", "app.ubb", preexec_fn=lambda: limit_file_size(2**17))
    site.configure("lab", services="\n".join(f"SERVICE{number} PRIO=60" for number in range(2000)))
    site.run("reload")
    assert "ulimit -f" in wait_for(lambda: site.events("save_failed"))[0]["message"]
    assert survives_the_supervisor(site, 1)
