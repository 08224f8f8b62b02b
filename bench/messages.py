"""Compares durable messages with the peers' tasks, and with themselves on a full table."""

import contextlib
import random
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from sqlalchemy import insert, literal, select

from bench.harness import Missing, Row, in_turns, wait_for
from bench.peers import schedulers
from bench.peers.schedulers import Tasks
from bench.postgresql import stores
from poolmgr.messages import schema
from poolmgr.messages.table import MessageTable
from poolmgr.testing import Domain

BACKLOG, SENDERS, DELAYED, DEAD = 20_000, 32, 1_000_000, 100_000
_WARM_UP, _ACCEPTED = 512, 4000
_FILE = '*SERVERS\n"bench.job_programs" RQADDR=Q MIN=2 CLOPT="-s TASK:task"\n*SERVICES\nTASK DURABLE=Y\n'


def messages() -> Iterator[Row]:
    with stores() as (folder, create), contextlib.ExitStack() as stack:
        systems = {"ours": _as_tasks(stack.enter_context(_domain(folder, create["SQLite"]())))}
        with contextlib.suppress(Missing):
            systems["huey"] = stack.enter_context(schedulers.huey_tasks(f"{folder}/huey.db"))
        rates = _compare(systems, partial(_work_off, folder), 3, BACKLOG)
        yield Row(
            f"Working off {BACKLOG:,} messages, SQLite",
            "/s",
            rates["ours"],
            "huey",
            rates.get("huey"),
            at_least=2,
        )
        rates = _compare(systems, partial(_accept, folder), 3, _ACCEPTED)
        yield Row(
            f"Accepting from {SENDERS} senders, SQLite",
            "/s",
            rates["ours"],
            "huey",
            rates.get("huey"),
            at_least=1.5,
        )
        waits = in_turns({name: partial(_idle_ms, folder, it) for name, it in systems.items()}, 15)
        yield Row(
            "From an idle send to its start, SQLite", "ms", waits["ours"], "huey", waits.get("huey"), 0.1
        )
        stack.close()

        systems, peer = (
            {"ours": _as_tasks(stack.enter_context(_domain(folder, create["PostgreSQL"]())))},
            "procrastinate",
        )
        with contextlib.suppress(Missing):
            systems[peer] = stack.enter_context(schedulers.procrastinate_tasks(create["PostgreSQL"]()))
        rates = _compare(systems, partial(_work_off, folder), 1, BACKLOG)
        yield Row(
            f"Working off {BACKLOG:,} messages, PostgreSQL",
            "/s",
            rates["ours"],
            peer,
            rates.get(peer),
            at_least=4,
        )


def stored() -> Iterator[Row]:
    with stores() as (folder, kinds):
        for kind, create in kinds.items():
            with _domain(folder, create()) as empty, _domain(folder, create()) as full:
                _fill(full)
                systems = {"empty": _as_tasks(empty), "full": _as_tasks(full)}
                rates = _compare(systems, partial(_work_off, folder), 3, BACKLOG)
            measure = f"Working off with {DELAYED:,} delayed and {DEAD:,} dead, {kind}"
            yield Row(measure, "/s", rates["full"], "an empty table", rates["empty"], at_least=0.8)


def _domain(parent: Path, url: str) -> Domain:
    file = Path(tempfile.mkdtemp(dir=parent), "bench.ubb")
    file.write_text(_FILE)
    return Domain(file, database=url)


def _counts(booted: Domain) -> dict[str, int]:
    counts: dict[str, int] = booted.status()["messages"]["services"][0]
    return counts


def _as_tasks(booted: Domain) -> Tasks:
    def is_idle() -> bool:
        counts = _counts(booted)
        return not counts["due"] and not counts["running"]

    return Tasks(partial(booted.client.send, "TASK"), is_idle)


def _compare(
    systems: dict[str, Tasks], trial: Callable[[Tasks, int], float], rounds: int, count: int
) -> dict[str, float]:
    """The round that warms up has fewer messages."""

    def turn(system: Tasks, counts: Iterator[int]) -> float:
        return trial(system, next(counts))

    return in_turns(
        {name: partial(turn, it, iter([_WARM_UP, *[count] * rounds])) for name, it in systems.items()}, rounds
    )


def _backlog(folder: Path, system: Tasks, count: int) -> tuple[float, float]:
    """Return the seconds to accept `count` messages while both workers are held, and those to run them."""
    gate, last = folder / "gate", folder / "last"
    gate.touch()
    for held in (1, 2):
        system.send(["hold", str(gate)])
        wait_for(lambda: gate.stat().st_size == held)  # noqa: B023
    with ThreadPoolExecutor(SENDERS) as threads:
        began = time.perf_counter()
        list(threads.map(lambda _: [system.send(None) for _ in range(count // SENDERS)], range(SENDERS)))
        accepted = time.perf_counter() - began
    system.send(["note", str(last)])
    began = time.perf_counter()
    gate.unlink()
    wait_for(last.exists, 600)
    wait_for(system.is_idle)
    ran = time.perf_counter() - began
    last.unlink()
    return accepted, ran


def _work_off(folder: Path, system: Tasks, count: int) -> float:
    return count / _backlog(folder, system, count)[1]


def _accept(folder: Path, system: Tasks, count: int) -> float:
    return count / _backlog(folder, system, count)[0]


def _idle_ms(folder: Path, system: Tasks) -> float:
    note = folder / "started"
    time.sleep(random.uniform(0.2, 0.4))
    began = time.monotonic()
    system.send(["note", str(note)])
    wait_for(lambda: note.exists() and note.read_text())
    started = float(note.read_text())
    note.unlink()
    return (started - began) * 1000


def _fill(booted: Domain) -> None:
    """Fill the table with copies of a real delayed message."""
    booted.client.send("TASK", delay=86400)
    table = schema.messages
    others = [column for column in table.c if column.name not in ("number", "state")]
    with contextlib.closing(schema.Database(booted.database)) as database:
        for state, count, wanted in ((schema.State.DELAYED, 1, DELAYED), (schema.State.DEAD, 0, DEAD)):
            while more := min(count or DELAYED, wanted - count, 50_000):
                copies = select(*others, literal(str(state))).limit(more)
                with database.writing() as transaction:
                    transaction.execute(insert(table).from_select([*others, table.c.state], copies))
                count += more
        with database.writing() as transaction:
            MessageTable(transaction, "bench").recount()
            transaction.changed = True
    wait_for(lambda: (_counts(booted)["delayed"], _counts(booted)["dead"]) == (DELAYED, DEAD))
