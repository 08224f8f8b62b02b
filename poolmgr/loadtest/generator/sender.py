"""One process of the load generator: it sends its share on time, and times each reply as it arrives."""

import itertools
import math
import select
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from random import Random

from poolmgr.client.call import Call
from poolmgr.client.connection import Connection
from poolmgr.client.connector import CONNECT_LIMIT, Connector
from poolmgr.errors import CallError, Code, Error, Outcome
from poolmgr.histogram import Histogram, fine_bounds
from poolmgr.loadtest.generator.payloads import Maker
from poolmgr.loadtest.loads.load import Arrival
from poolmgr.loadtest.loads.scenario import Scenario
from poolmgr.loadtest.results.request_stats import REBUFF, RequestStats

SENT, ENDED, FAILED = COUNTERS = range(3)

# At either limit, sending waits for replies. That shows as lag.
_MOST_OUT = 200_000
_MOST_BYTES = 2**30
_OVERTIME = 2.0  # seconds after the end of the load for which late requests are still sent
_GLANCE = 0.05  # seconds between looks for the order to stop, and for calls to give up on
_REDIAL = 0.5  # seconds for which a failure to connect stands for the requests that follow


@dataclass(frozen=True)
class GeneratorResult:
    """What one process did."""

    tally: RequestStats
    lag: Histogram
    cpu: float
    unsent: float


class Sender:
    """`counters` is memory that the parent reads, for its progress line."""

    def __init__(
        self,
        target: Connector,
        scenario: Scenario,
        makers: Mapping[str, Maker],
        part: int,
        parts: int,
        counters: memoryview,
    ) -> None:
        self._target = target
        self._scenario = scenario
        self._makers = makers
        self._parts = parts
        self._counters = counters
        self._plan = scenario.schedule(scenario.seed, part, parts)
        self._numbers = {name: itertools.count(part, parts) for name in makers}
        self._random = Random(f"payloads {scenario.seed} {part}")
        self._tally = RequestStats(scenario)
        self._lag = Histogram(fine_bounds())
        self._origin = 0.0
        self._out: dict[int, Call] = {}
        self._bytes = 0
        self._unreachable: tuple[float, CallError] | None = None
        self._line = Connection(target.connect(time.monotonic() + CONNECT_LIMIT))

    def run(self, origin: float, stop_fd: int) -> GeneratorResult:
        """Starts at `origin` on the monotonic clock. Ends early once `stop_fd` is readable."""
        self._origin = origin
        plan, end = self._plan, self._scenario.duration
        cpu = time.process_time()
        glance = unsent = busy = 0.0
        while True:
            now = time.monotonic() - origin
            if now >= glance:
                glance = now + _GLANCE
                self._give_up()
                if now < end:  # waiting for the last replies would water it down
                    busy = (time.process_time() - cpu) / max(now, _GLANCE)
                if select.select([stop_fd], [], [], 0)[0]:
                    break
            due = plan.next_at
            if due != math.inf and now > end + _OVERTIME:
                unsent, due = max(1.0, self._scenario.requests(due) / self._parts), math.inf
            if due == math.inf and not self._out:
                break
            if len(self._out) >= _MOST_OUT or self._bytes >= _MOST_BYTES or self._line.unwritten:
                due = math.inf
            if due <= now:
                self._send(plan.take())
            elif self._line.open and not self._line.armed:
                self._line.pump()
            else:
                # poll() would round up to a millisecond, which would then count as latency.
                fds = self._line.link.fds if self._line.open else ()
                room = fds if self._line.unwritten else ()
                if any(select.select(fds, room, [], min(due, glance) - now)):
                    self._line.write()
                    self._line.pump(None, True)
        self._line.link.close()
        return GeneratorResult(self._tally, self._lag, busy, unsent)

    def _send(self, arrival: Arrival) -> None:
        service = arrival.service
        make = self._makers.get(service)
        data = make(next(self._numbers[service]), self._random) if make else arrival.takes
        try:
            call = Call(service, data, self._scenario.timeout, arrival.priority)
        except TypeError as error:
            raise Error(f"a payload for {service} is no good: {error}") from None
        sent, size = time.monotonic() - self._origin, len(call.payload)
        if arrival.at >= self._scenario.warmup:
            self._lag.add(sent - arrival.at)
        self._counters[SENT] += 1
        self._out[call.id] = call
        self._bytes += size
        call.listeners = (partial(self._ended, call, arrival, sent, size),)
        if call.reply is not None:
            call.listeners[0]()
        elif not self._line.send(call, False):
            self._redial(call)

    def _redial(self, call: Call) -> None:
        if self._unreachable is None or time.monotonic() >= self._unreachable[0]:
            try:
                self._line = Connection(self._target.connect(time.monotonic() + CONNECT_LIMIT))
                if self._line.send(call, False):
                    return
                raise CallError(Code.TPESYSTEM, Outcome.NOT_RUN, "the domain closed the connection")
            except CallError as error:
                self._unreachable = time.monotonic() + _REDIAL, error
        failure = self._unreachable[1]
        call.fail(failure.code, failure.outcome, failure.message)

    def _ended(self, call: Call, arrival: Arrival, sent: float, size: int) -> None:
        now, reply = time.monotonic() - self._origin, call.reply
        assert reply is not None
        call.listeners = ()
        del self._out[call.id]
        self._bytes -= size
        self._counters[ENDED] += 1
        if "wait" in reply:
            self._tally.answered(arrival, now, reply["wait"], reply["time"], reply["ok"])
        if not reply["ok"]:
            self._counters[FAILED] += 1
            facts = reply["code"], reply["outcome"], reply["message"]
            self._tally.failed(arrival, now, sent, *facts, answered="wait" in reply)
        if arrival.caller is not None:
            self._plan.ended(arrival.caller, now + REBUFF * (reply.get("outcome") == Outcome.NOT_RUN))

    def _give_up(self) -> None:
        """Every call has the same timeout, so the oldest are the first to pass it."""
        now = time.monotonic()
        self._line.pump()
        for call in list(itertools.takewhile(lambda call: call.give_up <= now, self._out.values())):
            self._line.give_up(call)
