"""How much work a queue is offered, and how many slots that takes. A micro-batch counts as one request."""

import math

from poolmgr.core.model.entities import Queue
from poolmgr.core.scaling.slots import slots_wanted

_QUICK = 0.5  # seconds that the quick average looks back, unless requests are long
_LONGEST = 60.0  # the most seconds that the steady average looks back
_CHANGE_SIGMAS = 3.0  # standard deviations between the two averages that mean that the load has changed
_SILENCE = 10.0  # idle seconds that end any load; multiplied by 1 + the seconds that a start takes
_SAMPLE = 200  # completions that the mean service time looks back
_LARGE = 1000  # a load above which Erlang's recursion need not start from no servers


def servers_for(load: float, service_time: float, wait: float, share: float) -> int:
    """Return the fewest servers with which at most `share` of arrivals wait longer than `wait` (Erlang C)."""
    servers, blocking = 0, 1.0
    if load > _LARGE:  # over ten standard deviations, it forgets where it started
        servers = int(load - 10 * math.sqrt(load))
        blocking = 1 - servers / load
    while load > 0:
        servers += 1
        blocking = load * blocking / (servers + load * blocking)
        if servers > load:
            queueing = blocking / (1 - load / servers * (1 - blocking))
            if queueing * math.exp((load - servers) * wait / max(service_time, 1e-9)) <= share:
                break
    return servers


def busy_seconds(queue: Queue, now: float) -> float:
    running = (request for server in queue.servers for request in server.dispatch.running.values())
    unfinished = sum((now - it.started_at) / (it.batch.unanswered if it.batch else 1) for it in running)
    return queue.stats.runs.total - queue.stats.batches.shared_seconds + unfinished


def _unserved(queue: Queue, now: float) -> float:
    batch_size = max((size for size, _ in queue.dispatch.batches.values()), default=1)
    return slots_wanted(queue, now) + (queue.stats.refused + queue.stats.expired) / batch_size


class Demand:
    """The average load since it last changed by more than chance explains.

    A long average holds a pool steady, and a short one follows change. This has the merits of both.
    """

    def __init__(self, queue: Queue, now: float) -> None:
        self.load = 0.0  # seconds of work offered per second
        self.service_time = 0.0  # 0 until a request has ended
        self.offered = 0.0  # seconds of work in all, counting what was not served at the mean service time
        self._quick = 0.0
        self._span = 0.0
        self._work = self._done = 0.0
        self.sampled_at = self._active_at = now
        self._last = busy_seconds(queue, now), queue.stats.slots_freed, _unserved(queue, now)
        self._slack = queue.stats.batches.slack  # how much of it has been accounted for

    def sample(self, queue: Queue, target: float, now: float) -> None:
        was_busy, was_done, was_unserved = self._last
        self._last = busy_seconds(queue, now), queue.stats.slots_freed, _unserved(queue, now)
        busy, freed, unserved = self._last
        seconds, done, self.sampled_at = now - self.sampled_at, freed - was_done, now
        worked = max(0.0, busy - was_busy)  # the total falls when a server dies during a request
        kept = math.exp(-done / _SAMPLE)
        self._work, self._done = self._work * kept + worked, self._done * kept + done
        self.service_time = self._work / self._done if self._done else 0.0
        offered = worked + (unserved - was_unserved) * self.service_time
        offered -= self._avoidable(queue, worked, seconds, target)
        self.offered += offered
        memory = max(_QUICK, min(2 * self.service_time, _LONGEST))
        self._quick += (offered / seconds - self._quick) * -math.expm1(-seconds / memory)
        self._span = min(self._span + seconds, max(_LONGEST, seconds))
        self.load += (offered / seconds - self.load) * seconds / self._span
        chance = math.sqrt(max(self.load, self._quick, 0.0) * min(self.service_time / memory, 1.0))
        if abs(self._quick - self.load) > _CHANGE_SIGMAS * chance:
            self.load, self._span = self._quick, memory
        if worked:
            self._active_at = now
        silence = now - self._active_at
        over = silence > _SILENCE * (1 + queue.lifecycle.start_time)
        if over or silence * self.load > _CHANGE_SIGMAS**2 * max(self.service_time, _QUICK):
            self.load, self._span = 0.0, memory

    def _avoidable(self, queue: Queue, worked: float, seconds: float, target: float) -> float:
        """Return the part of the work that fewer servers would save, by running fuller micro-batches.

        Small batches can keep any number of servers busy. But to meet the target, one must start that often.
        """
        slack = queue.stats.batches.slack
        saved = min(slack - self._slack, max(0.0, worked - seconds * self.service_time / target))
        # A batch's slack is known only at its end, so it may be set against the next batch's time.
        self._slack = max(self._slack + saved, slack - worked / seconds * self.service_time)
        return saved
