"""A load that was recorded. The file is a format that users keep: docs/load-testing.md describes it.

Requests are written as they end, so that a recording that is cut short is still good. They are put back
in order of arrival as they are read, holding no more of them than overtook one another.
"""

import heapq
import math
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

from poolmgr.loadtest.loads.inputs import BadInput, is_amount, json_lines
from poolmgr.loadtest.loads.load import Arrival, check_warmup

FORMAT, VERSION = "poolmgr-trace", 1

_LONGEST_LINE = 10 * 2**20
_FORM = "[arrival, service, seconds or null, priority or null]"


class Row(NamedTuple):
    at: float
    service: str
    took: float | None
    priority: int | None


class Trace:
    """Reads the file once to check it, and again for each run."""

    def __init__(self, path: str, warmup: float = 0.0, timeout: float | None = None) -> None:
        self._path = path
        self.name = os.path.basename(path)
        self.warmup = warmup
        self.timeout = timeout
        self.start_times: dict[str, float] = {}  # by entry
        self._entries: dict[str, list[str]] = {}  # by service
        self._first_times: dict[str, float] = {}
        self._disorder = latest = self.duration = 0.0
        self._lost = self._restarts = self._lines = untimed = 0
        services: dict[str, None] = {}
        for self._lines, item in self._items():  # noqa: B020
            if not isinstance(item, Row):
                self._note(item)
                continue
            latest = max(latest, item.at)
            self._disorder = max(self._disorder, latest - item.at)
            services[item.service] = None
            if item.took is None:
                untimed += 1
            else:
                self._first_times.setdefault(item.service, item.took)
        if not self._first_times:
            raise BadInput(path, None, "it holds no request that ran; record while the domain is in use")
        self.duration = max(self.duration, math.nextafter(latest, math.inf), 0.001)
        check_warmup(warmup, self.duration)
        self.offered_by = {name: self._entries.get(name, []) for name in self._first_times}
        unknown = ", ".join(name for name in services if name not in self.offered_by)
        notes = (
            (untimed, f"{untimed} recorded requests never finished; each takes its service's latest time"),
            (unknown, f"no request to {unknown} finished, so those are left out"),
            (self._lost, f"the recording missed {self._lost} requests, so the load was higher than this"),
            (self._restarts, "the supervisor restarted during the recording, which has a gap there"),
        )
        self.notes = [note for applies, note in notes if applies]

    def schedule(self, seed: int) -> "Replay":
        return Replay(self._arrivals())

    def _arrivals(self) -> Iterator[Arrival]:
        times = dict(self._first_times)
        held: list[tuple[float, int, Arrival]] = []
        for line, item in self._items():
            if line > self._lines:  # it is still being recorded
                break
            if isinstance(item, Row) and item.service in times:
                takes = times[item.service] = times[item.service] if item.took is None else item.took
                heapq.heappush(
                    held, (item.at, line, Arrival(item.at, item.service, takes, item.priority, None))
                )
                while held[0][0] < item.at - self._disorder:
                    yield heapq.heappop(held)[2]
        yield from (arrival for _, _, arrival in sorted(held))

    def _items(self) -> Iterator[tuple[int, Row | dict[str, Any]]]:
        lines = json_lines(self._path, _LONGEST_LINE, torn_end=True)
        line, head = next(lines, (1, None))
        if not isinstance(head, dict) or head.get("format") != FORMAT:
            raise BadInput(self._path, line, "this is not a trace; make one with `poolmgr record`")
        if head.get("version") != VERSION:
            problem = f"the trace has version {head.get('version')!r}, and this poolmgr reads {VERSION}"
            raise BadInput(self._path, line, problem)
        yield line, head
        for line, value in lines:
            if isinstance(value, dict):
                yield line, value
            elif _is_row(value):
                yield line, Row(*value[:4])
            else:
                raise BadInput(self._path, line, f"a request must be {_FORM}")

    def _note(self, facts: dict[str, Any]) -> None:
        try:
            for queue in facts.get("queues", ()):
                entries = [str(name) for name in (*queue["entries"], queue["name"])]
                for service in queue["services"]:
                    self._entries[service] = list(dict.fromkeys(self._entries.get(service, []) + entries))
                if _amount(queue["start_time"]):
                    self.start_times |= dict.fromkeys(entries, queue["start_time"])
            self.duration = _amount(facts.get("duration", self.duration))
            self._lost = int(_amount(facts.get("lost", self._lost)))
            self._restarts = int(_amount(facts.get("restarts", self._restarts)))
        except (KeyError, TypeError):
            problem = "this line is not as `poolmgr record` writes it"
            raise BadInput(self._path, self._lines, problem) from None


class Replay:
    def __init__(self, arrivals: Iterator[Arrival]) -> None:
        self._arrivals = arrivals
        self._coming = next(arrivals)
        self.next_at = self._coming.at

    def take(self) -> Arrival:
        arrival = self._coming
        self._coming = next(self._arrivals, arrival)
        self.next_at = math.inf if self._coming is arrival else self._coming.at
        return arrival

    def ended(self, caller: int, at: float) -> None:
        """A trace has no callers."""


def _amount(value: Any) -> float:
    if not is_amount(value):
        raise TypeError
    return float(value)


def _is_row(value: Any) -> bool:
    if type(value) is not list or len(value) < 4:
        return False
    at, service, took, priority = value[:4]
    return (
        is_amount(at)
        and type(service) is str
        and (took is None or is_amount(took))
        and (priority is None or (type(priority) is int and 1 <= priority <= 100))
    )
