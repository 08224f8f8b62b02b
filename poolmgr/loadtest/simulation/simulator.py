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

from poolmgr.core.model.request import BY_BLOCKTIME, Failure, Request
from poolmgr.core.model.server import Phase
from poolmgr.core.operations.tuning import tune
from poolmgr.errors import Error, Outcome
from poolmgr.loadtest.loads.load import Arrival, Load
from poolmgr.loadtest.results.queue_stats import QueueStats, Reading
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
    domain = SimulatedShell(model).domain
    tune(domain, queue or next(iter(model.loaded)), values)
    return model.with_entries(*(pool.entry for pool in domain.registry.pools.values()))


class Simulation:
    """One run of a load with one seed. The load starts when the boot has ended."""

    def __init__(self, model: DomainModel, load: Load, seed: int) -> None:
        self._load = load
        self._seed = seed
        self._schedule = load.schedule(seed)
        self._request_stats = RequestStats(load)
        self._queue_stats = QueueStats(load)
        self._shell = SimulatedShell(model, self._answered, self._failed)
        self._origin = self._shell.now
        self._pending = 0
        queues = self._shell.domain.registry.queues.values()
        self._queues = [queue for queue in queues if model.offers[queue.pools[0].entry.key]]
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
        request = Request(arrival.service, arrival.takes, 0, arrival, deadline, arrival.priority)
        self._pending += 1
        if failure := self._shell.domain.broker.submit(request, None, now):
            self._failed(request, failure)

    def _answered(self, request: Request) -> None:
        arrival, now = request.caller, self._shell.now - self._origin
        self._pending -= 1
        self._request_stats.answered(arrival, now, request.waited, request.payload)
        if arrival.caller is not None:
            self._schedule.ended(arrival.caller, now + _ROUND_TRIP)

    def _failed(self, request: Request, failure: Failure) -> None:
        arrival, now = request.caller, self._shell.now - self._origin
        self._pending -= 1
        self._request_stats.failed(arrival, now, arrival.at, *failure)
        if arrival.caller is not None:
            pause = NOT_RUN_PAUSE if failure.outcome is Outcome.NOT_RUN else _ROUND_TRIP
            self._schedule.ended(arrival.caller, now + pause)

    def _read(self, at: float) -> None:
        now, readings = self._shell.now, []
        for queue in self._queues:
            resizes = queue.resizes
            readings.append(
                Reading(
                    name=queue.name,
                    depth=queue.waiting.depth,
                    servers=queue.size,
                    busy=queue.census[Phase.SERVING] + queue.census[Phase.DRAINING] - len(queue.free),
                    server_seconds=queue.server_seconds(now),
                    spawns=resizes.spawns,
                    decays=resizes.decays,
                    reversals=resizes.reversals,
                )
            )
            if queue.policy and (advice := queue.policy.advice(queue, now)):
                self.advice[queue.name] = f"{queue.name}, at {at:.0f} s: {advice}"
        self._queue_stats.read(at, readings)
