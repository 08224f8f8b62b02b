"""Writes and reads traces, which are recorded loads. Users keep them; docs/load-testing.md has the format.

Requests are written as they end, so that a recording that is cut short is still valid. The reader sorts
them by arrival, and holds only as many in memory as are out of order.
"""

import heapq
import json
import math
import os
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, TextIO

from poolmgr.client import admin
from poolmgr.loadtest.loads.inputs import BadInput, is_amount, json_lines
from poolmgr.loadtest.loads.load import Arrival, check_warmup
from poolmgr.runtime.directory import RuntimeDir
from poolmgr.wire.headers import Batching

FORMAT, VERSION = "poolmgr-trace", 1

_MAX_LINE = 10 * 2**20
_QUEUE_KEYS = ("name", "entries", "services", "start_time", "batches")
_FORM = "[arrival, service, seconds or null, priority or null]"


class Trace:
    """A trace file. It is read once to check it, and again for each run."""

    def __init__(self, path: str, warmup: float = 0.0, timeout: float | None = None) -> None:
        self._path = path
        self.name = os.path.basename(path)
        self.warmup = warmup
        self.timeout = timeout
        self.start_times: dict[str, float] = {}  # by entry
        self.batches: dict[str, Batching] = {}
        self._entries: dict[str, list[str]] = {}  # by service
        self._first_times: dict[str, float] = {}
        self._max_lateness = latest = self.duration = 0.0
        self._lost = self._restarts = self._lines = untimed = 0
        services: dict[str, None] = {}
        for self._lines, item in self._items():  # noqa: B020
            if not isinstance(item, Arrival):
                self._read_metadata(item)
                continue
            latest = max(latest, item.at)
            self._max_lateness = max(self._max_lateness, latest - item.at)
            services[item.service] = None
            if item.takes is None:
                untimed += 1
            else:
                self._first_times.setdefault(item.service, item.takes)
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

    def schedule(self, seed: int) -> "TraceSchedule":
        return TraceSchedule(self._arrivals())

    def _arrivals(self) -> Iterator[Arrival]:
        times: dict[str, float | None] = dict(self._first_times)
        held: list[tuple[float, int, Arrival]] = []
        for line, item in self._items():
            if line > self._lines:  # it is still being recorded
                break
            if isinstance(item, Arrival) and item.service in times:
                if item.takes is None:
                    item = item._replace(takes=times[item.service])
                times[item.service] = item.takes
                heapq.heappush(held, (item.at, line, item))
                while held[0][0] < item.at - self._max_lateness:
                    yield heapq.heappop(held)[2]
        yield from (arrival for _, _, arrival in sorted(held))

    def _items(self) -> Iterator[tuple[int, Arrival | dict[str, Any]]]:
        lines = json_lines(self._path, _MAX_LINE, torn_end=True)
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
                yield line, Arrival(value[0], value[1], value[2], value[3], None)
            else:
                raise BadInput(self._path, line, f"a request must be {_FORM}")

    def _read_metadata(self, metadata: dict[str, Any]) -> None:
        try:
            for queue in metadata.get("queues", ()):
                entries = [str(name) for name in (*queue["entries"], queue["name"])]
                for service in queue["services"]:
                    self._entries[service] = list(dict.fromkeys(self._entries.get(service, []) + entries))
                if _amount(queue["start_time"]):
                    self.start_times |= dict.fromkeys(entries, queue["start_time"])
                for batch in queue.get("batches", ()):
                    size = max(1, int(_amount(batch["size"])))
                    self.batches[batch["service"]] = Batching(size, _amount(batch["wait"]))
            self.duration = _amount(metadata.get("duration", self.duration))
            self._lost = int(_amount(metadata.get("lost", self._lost)))
            self._restarts = int(_amount(metadata.get("restarts", self._restarts)))
        except (KeyError, TypeError):
            problem = "this line is not as `poolmgr record` writes it"
            raise BadInput(self._path, self._lines, problem) from None


class TraceSchedule:
    def __init__(self, arrivals: Iterator[Arrival]) -> None:
        self._arrivals = arrivals
        self._next = next(arrivals)
        self.next_at = self._next.at

    def take(self) -> Arrival:
        arrival = self._next
        self._next = next(self._arrivals, arrival)
        self.next_at = math.inf if self._next is arrival else self._next.at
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


class Recording:
    """A recording starts when it is created. Call `collect` several times a second, and then `finish`."""

    def __init__(self, runtime_dir: RuntimeDir, file: TextIO) -> None:
        self._runtime_dir = runtime_dir
        self._file = file
        self.requests = self.lost = self.restarts = 0
        self.duration = 0.0
        queues = self._queues()
        answer = admin.request(runtime_dir, "record", cursor=None)
        self._cursor, self._origin = answer["cursor"], answer["now"]
        began = datetime.now(UTC).isoformat(timespec="seconds")
        self._write(
            {"format": FORMAT, "version": VERSION, "domain": runtime_dir.name, "began": began} | queues
        )

    def collect(self) -> None:
        answer = admin.request(self._runtime_dir, "record", cursor=self._cursor)
        self.restarts += answer["cursor"][0] != self._cursor[0]
        self._cursor = answer["cursor"]
        self.lost += answer["lost"]
        self.duration = answer["now"] - self._origin
        rows = [
            [round(at - self._origin, 6), service, took and round(took, 6), priority]
            for at, service, took, priority in answer["rows"]
            if at >= self._origin
        ]
        self.requests += len(rows)
        self._write(*rows)

    def finish(self, *, running: bool) -> None:
        """Write the totals, and the start times again, since those of spawns are better than the boot's."""
        totals = {"duration": round(self.duration, 6), "lost": self.lost, "restarts": self.restarts}
        self._write(totals | (self._queues() if running else {}))

    def _queues(self) -> dict[str, Any]:
        queues = admin.request(self._runtime_dir, "status")["queues"]
        return {"queues": [{key: queue[key] for key in _QUEUE_KEYS if key in queue} for queue in queues]}

    def _write(self, *values: Any) -> None:
        self._file.writelines(json.dumps(value) + "\n" for value in values)
        self._file.flush()
