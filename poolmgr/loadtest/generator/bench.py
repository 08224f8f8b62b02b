"""A scenario, run against a real domain."""

import contextlib
import math
import os
import time
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from poolmgr.client import admin
from poolmgr.client.connector import Connector
from poolmgr.errors import Error
from poolmgr.histogram import Histogram, fine_bounds
from poolmgr.loadtest.generator.processes import GeneratorProcesses
from poolmgr.loadtest.generator.sender import ENDED, FAILED, SENT, GeneratorResult, Sender
from poolmgr.loadtest.loads.scenario import Scenario
from poolmgr.loadtest.results.queue_stats import Gauge, QueueStats, Reading
from poolmgr.loadtest.results.report import Generator, Report, RunData, Spread, summarise
from poolmgr.loadtest.results.request_stats import RequestStats
from poolmgr.runtime.directory import NotFound, RuntimeDir, find, homes, user_folder
from ubb.diagnostics import brief, suggest
from ubb.durations import format_duration

_TICK = 0.125
_LEAD = 0.02  # seconds for the order to start to reach every process
_LATE = 0.02  # a generator whose p99 lag is above this has not kept up
_FLAT_OUT = 0.9  # nor has one that used this much of a core


class Progress(NamedTuple):
    at: float
    sent: int
    ended: int
    failed: int
    gauge: Gauge | None


def bench(
    scenario: Scenario,
    domain: str | None = None,
    *,
    key: str | None = None,
    server_key: str | None = None,
    processes: int = 1,
    progress: Callable[[Progress], None] = lambda progress: None,
    interrupted: Callable[[], bool] = lambda: False,
) -> Report:
    """`domain` is a .ubb file or an address, as for `Client`. Raises ValueError for a bad address or key."""
    domain = domain or os.environ.get("POOLMGR_ADDRESS")
    address = domain if domain and "://" in domain else None
    home = _home_at(address) if address else find(domain)
    address = address or (home.address if home else None)
    target = Connector(address, key, server_key)
    watch = _Watch(home, scenario)
    makers = {service.name: service.payloads.open() for service in scenario.services if service.payloads}
    crew = GeneratorProcesses(
        processes, lambda part, counters: Sender(target, scenario, makers, part, processes, counters)
    )
    with contextlib.closing(crew):
        origin = time.monotonic() + _LEAD
        crew.tell(origin)
        stopped_at, due = math.inf, 0.0
        while True:
            if crew.shares is None:
                crew.wait(origin + due - time.monotonic())
            else:  # the load may end with a quiet stretch, in which servers still cost
                time.sleep(max(0.0, origin + due - time.monotonic()))
            at = time.monotonic() - origin
            over = crew.shares is not None and at >= min(scenario.duration, stopped_at)
            if at >= due or over:
                watch.read(at)
                progress(Progress(at, crew.count(SENT), crew.count(ENDED), crew.count(FAILED), watch.gauge))
                due = min(mark for mark in (at + _TICK, scenario.warmup, scenario.duration) if mark > at)
            if over:
                break
            if interrupted() and stopped_at == math.inf:
                stopped_at = max(at, _LEAD)
                crew.tell(None)
        shares = crew.shares or []
        abandoned = crew.count(SENT) - crew.count(ENDED)
    tally = RequestStats(scenario)
    for share in shares:
        tally.merge(share.tally)
    run = RunData(scenario.seed, tally, watch.meter, min(scenario.duration, stopped_at))
    report = summarise("bench", home.name if home else str(address), scenario, [run])
    generator = _generator(shares)
    notes = [*report.notes, *watch.notes, *_shortfalls(generator)]
    if stopped_at != math.inf:
        notes.append(
            f"it was interrupted after {stopped_at:.1f} s; {abandoned} requests then out are not counted"
        )
    return replace(report, generator=generator, notes=notes, interrupted=stopped_at != math.inf)


class _Watch:
    """Reads the queues that offer the scenario's services, where `status` can be asked."""

    def __init__(self, home: RuntimeDir | None, scenario: Scenario) -> None:
        self._home = home
        self._services = scenario.homes.keys()
        self.meter: QueueStats | None = None
        self.notes: list[str] = []
        unseen = "depth, servers and server-seconds are not known"
        if home is None:
            self.notes.append(f"{unseen}: a LISTEN address does not give them; on its host, use -c FILE")
            return
        try:
            status = admin.request(home, "status")
        except admin.Failed as error:
            self._home = None
            self.notes.append(f"{unseen}: {error}")
            return
        self.meter, self._pid = QueueStats(scenario), status["pid"]
        offered = sorted({service for queue in status["queues"] for service in queue["services"]})
        for name in self._services:
            if name not in offered:
                remedy = suggest(name, offered, f"it offers {', '.join(offered[:20]) or 'none'}")
                raise Error(f"{home.name} has no service {brief(name)}; {remedy}")

    @property
    def gauge(self) -> Gauge | None:
        return self.meter.latest if self.meter and self._home else None

    def read(self, at: float) -> None:
        if self._home is None or self.meter is None:
            return
        try:
            status = admin.request(self._home, "status")
        except (NotFound, admin.Failed) as error:
            self._home = None
            self.notes.append(f"the figures for queues end at {at:.1f} s: {error}")
            return
        if status["pid"] != self._pid:
            self._pid = status["pid"]
            self.meter.restart()
            self.notes.append(f"the supervisor was restarted at about {at:.1f} s")
        queues = [queue for queue in status["queues"] if not self._services.isdisjoint(queue["services"])]
        self.meter.read(at, (Reading(*(queue[key] for key in Reading._fields)) for queue in queues))


def _home_at(address: str) -> RuntimeDir | None:
    """The user's domain whose own address this is."""
    mine = homes(user_folder(os.geteuid()), os.geteuid())
    return next((home for home in mine if home.address == address and home.is_running()), None)


def _generator(shares: list[GeneratorResult]) -> Generator:
    lag = Histogram(fine_bounds())
    for share in shares:
        lag.merge(share.lag)
    cpu, unsent = max(share.cpu for share in shares), round(sum(share.unsent for share in shares))
    kept_up = (lag.percentile(99) or 0.0) <= _LATE and cpu < _FLAT_OUT and not unsent
    return Generator(len(shares), kept_up, Spread.of(lag), cpu, unsent)


def _shortfalls(generator: Generator) -> list[str]:
    if generator.kept_up:
        return []
    unsent = f", and about {generator.unsent} were never sent" * bool(generator.unsent)
    late = format_duration(generator.lag.p99 or 0.0)
    cause = (
        "add --processes, or make payloads faster"
        if generator.cpu >= _FLAT_OUT
        else "it waited for the domain to take requests, or for a payload, or for a turn on the CPU"
    )
    return [
        f"the generator could not keep up: 1% of requests went {late} late or more, which counts as latency"
        f"{unsent}. It used {generator.cpu:.0%} of a core: {cause}"
    ]
