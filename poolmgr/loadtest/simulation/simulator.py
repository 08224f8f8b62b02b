"""Runs a load against the real core, on a simulated clock. For example:

scenario = read_scenario("configs/scenarios/burst.yaml")
model = tuned(read_model("configs/scenarios/app.ubb", scenario), {"TARGETWAIT": 0.25})
simulate(model, scenario, range(1, 6)).wait.p99
"""

import heapq
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial

from poolmgr.core.shell import RequestView, ServerView
from poolmgr.core.values import BY_BLOCKTIME, Capabilities, Failure, Refused
from poolmgr.errors import Error, Outcome
from poolmgr.loadtest.loads.load import Arrival, Load
from poolmgr.loadtest.results.queue_stats import QueueStats
from poolmgr.loadtest.results.report import Report, RunData, summarise
from poolmgr.loadtest.results.request_stats import NOT_RUN_PAUSE, RequestStats
from poolmgr.loadtest.simulation.model import DomainModel
from poolmgr.loadtest.simulation.shell import SimulatedShell

# A caller pauses this long between requests, or a service that takes no time would stop the clock.
_ROUND_TRIP = 1e-4
_READINGS_PER_SLICE = 8


def simulate(model: DomainModel, load: Load, seeds: Iterable[int] = (1,)) -> Report:
    advice: dict[str, str] = {}

    def runs() -> Iterator[RunData]:
        for seed in seeds:
            simulation = Simulation(model, load, seed)
            yield simulation.run()
            advice.update(simulation.advice | advice)

    return replace(summarise("simulate", model.settings.name, load, runs()), advice=list(advice.values()))


def tuned(model: DomainModel, values: Mapping[str, float], queue: str | None = None) -> DomainModel:
    """Return the model as `poolmgr set` would leave it. `queue` is needed if the load reaches several."""
    if queue is None and len(model.loaded) > 1:
        raise Error(f"the load reaches {', '.join(model.loaded)}: say with --queue which one to tune")
    shell = _booted(model)
    result = shell.finish(shell.domain.tune(queue or next(iter(model.loaded)), values))
    if isinstance(result, Refused):
        raise result
    return model.with_entries(*shell.domain.entries())


def _capabilities(model: DomainModel, server: ServerView) -> Capabilities:
    services, launch = model.offers[server.entry.key], server.entry.launch
    batches = {name: batching for name, batching in model.batches.items() if name in services}
    return Capabilities(
        services, launch.slots, frozenset(["cancel"] if launch.concurrency else []), batches=batches
    )


def _booted(model: DomainModel) -> SimulatedShell:
    shell = SimulatedShell(
        model.settings,
        lambda server: model.start_times[server.entry.key],
        partial(_capabilities, model),
    )
    shell.boot()
    return shell


class Simulation:
    """One run of a load with one seed. The load starts when the boot has ended."""

    def __init__(self, model: DomainModel, load: Load, seed: int) -> None:
        self._load = load
        self._seed = seed
        self._batches = model.batches
        self._schedule = load.schedule(seed)
        self._request_stats = RequestStats(load)
        self._queue_stats = QueueStats(load)
        self._shell = _booted(model)
        self._shell.on_answer = self._answered
        self._shell.on_failure = lambda request, failure: self._failed(request.caller, failure)
        self._origin = self._shell.now
        self._pending = 0
        self.advice: dict[str, str] = {}  # The latest advice of each queue's policy.

    def run(self) -> RunData:
        shell, schedule, origin = self._shell, self._schedule, self._origin
        for reading in self._reading_times():
            while True:
                at = schedule.next_at
                if shell.step(origin + (at if at < reading else reading)):
                    continue
                if at >= reading:
                    break
                self._submit(schedule.take())
            self._read(reading)
        while self._pending and shell.step(math.inf):
            pass
        self._read(max(shell.now - origin, self._load.duration))
        return RunData(self._seed, self._request_stats, self._queue_stats, self._load.duration)

    def _reading_times(self) -> Iterator[float]:
        load, gap = self._load, max(0.25, self._request_stats.width / _READINGS_PER_SLICE)
        regular = itertools.takewhile(lambda at: at < load.duration, (n * gap for n in itertools.count()))
        return heapq.merge(regular, (load.warmup, load.duration))

    def _submit(self, arrival: Arrival) -> None:
        if arrival.takes is None:
            raise Error(
                f"a simulation must know how long {arrival.service} takes: "
                "give --time, or `time:` in the scenario, such as 'exponential 200ms'"
            )
        now, timeout = self._shell.now, self._load.timeout
        deadline = BY_BLOCKTIME if timeout is None else now + timeout
        self._pending += 1
        result = self._shell.domain.submit(
            arrival.service, arrival.takes, 0, arrival, now, deadline, arrival.priority
        )
        if isinstance(result, Failure):
            self._failed(arrival, result)

    def _answered(self, request: RequestView) -> None:
        arrival, now = request.caller, self._shell.now - self._origin
        self._pending -= 1
        took = self._shell.now - request.started_at if request.service in self._batches else request.payload
        self._request_stats.answered(arrival, now, request.waited, took)
        if arrival.caller is not None:
            self._schedule.ended(arrival.caller, now + _ROUND_TRIP)

    def _failed(self, arrival: Arrival, failure: Failure) -> None:
        now = self._shell.now - self._origin
        self._pending -= 1
        self._request_stats.failed(arrival, now, arrival.at, *failure)
        if arrival.caller is not None:
            pause = NOT_RUN_PAUSE if failure.outcome is Outcome.NOT_RUN else _ROUND_TRIP
            self._schedule.ended(arrival.caller, now + pause)

    def _read(self, at: float) -> None:
        queues = list(self._shell.domain.gauges(self._shell.now))
        self.advice |= {it.name: f"{it.name}, at {at:.0f} s: {it.advice}" for it in queues if it.advice}
        self._queue_stats.read(at, queues)
