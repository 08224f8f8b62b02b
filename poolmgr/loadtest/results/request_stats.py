"""What became of a run's requests. Its size depends on neither their number nor the length of the run.

- A request belongs to the moment at which it was meant to be sent, and its latency counts from then.
- One that timed out or was lost counts in the latency, and in the wait if it never started: else a worse
  run could show better percentiles. One that was refused counts only as an error.
"""

import math
from collections import Counter

from poolmgr.errors import Code, Outcome
from poolmgr.histogram import Histogram, fine_bounds
from poolmgr.loadtest.loads.load import Arrival, Load

# A closed loop's caller pauses after a request that never ran, or it would spin on a full queue.
REBUFF = 0.01

_MOST_SLICES = 300
_WIDTHS = (0.25, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600)
_COARSE = 25


def slice_width(duration: float) -> float:
    least = duration / _MOST_SLICES
    return next((width for width in _WIDTHS if width >= least), least)


class Score:
    """Of one service, or of one slice of time."""

    def __init__(self, grain: int = 200) -> None:
        self.requests = 0
        self.replies = 0  # good ones that arrived within the time that it covers
        self.untimed = 0  # may have run, for a time that nobody reported
        self.errors: Counter[str] = Counter()
        self.latency = Histogram(fine_bounds(grain))
        self.wait = Histogram(fine_bounds(grain))
        self.time = Histogram(fine_bounds(grain))

    def merge(self, other: "Score") -> None:
        self.requests += other.requests
        self.replies += other.replies
        self.untimed += other.untimed
        self.errors += other.errors
        self.latency.merge(other.latency)
        self.wait.merge(other.wait)
        self.time.merge(other.time)


class RequestStats:
    def __init__(self, load: Load) -> None:
        self._warmup = load.warmup
        self._duration = load.duration
        self.width = slice_width(load.duration)
        self.services = {name: Score() for name in load.homes}
        self.slices = [Score(_COARSE) for _ in range(math.floor(load.duration / self.width) + 1)]
        self.examples: dict[str, str] = {}  # the first message with each code

    def answered(self, arrival: Arrival, now: float, wait: float, time: float, ok: bool = True) -> None:
        """A server ran it. If it failed there, call `failed` as well."""
        at = arrival.at
        moment = self.slices[int(at / self.width)]
        moment.requests += ok
        moment.latency.add(now - at)
        moment.wait.add(wait)
        score = self.services[arrival.service]
        if ok and now < self._duration:
            self.slices[int(now / self.width)].replies += 1
            score.replies += now >= self._warmup
        if at >= self._warmup:
            score.requests += ok
            score.latency.add(now - at)
            score.wait.add(wait)
            score.time.add(time)

    def failed(
        self,
        arrival: Arrival,
        now: float,
        sent: float,
        code: str,
        outcome: str,
        message: str,
        *,
        answered: bool = False,
    ) -> None:
        scores = [self.slices[int(arrival.at / self.width)]]
        if arrival.at >= self._warmup:
            scores.append(self.services[arrival.service])
            self.examples.setdefault(str(code), message)
        for score in scores:
            score.requests += 1
            score.errors[str(code)] += 1
            if answered:
                continue
            score.untimed += outcome == Outcome.UNKNOWN
            if outcome == Outcome.UNKNOWN or code == Code.TPETIME:
                score.latency.add(now - arrival.at)
            if outcome == Outcome.NOT_RUN and code == Code.TPETIME:
                score.wait.add(now - sent)

    def merge(self, other: "RequestStats") -> None:
        for name, score in other.services.items():
            self.services[name].merge(score)
        for mine, theirs in zip(self.slices, other.slices, strict=True):
            mine.merge(theirs)
        self.examples = other.examples | self.examples
