"""The event log: one JSON object a line."""

import json
from collections import Counter

from poolmgr.runtime import logs as ulog
from poolmgr.runtime.logs import LogFile, events_path, timestamp

# Events that a request can cause. Beyond this many a second, of one kind and queue, they are only counted.
_PER_REQUEST = frozenset(
    {
        "client_abandoned",
        "deadlock",
        "expired",
        "malformed",
        "no_service",
        "refused",
        "reply_shed",
        "send_failed",
        "service_error",
        "turned_away",
        "home_lost",
    }
)
_PER_SECOND = 10
_SEVERITIES = {"info": "INFO", "warning": "WARN", "error": "ERROR"}


class Events:
    def __init__(self, state_dir: str, size: int, ulog: str | None = None) -> None:
        self.ulog = ulog
        self.file = LogFile(events_path(state_dir), size)
        self._counts: Counter[tuple[str, object]] = Counter()

    def log(self, level: str, event: str, message: str, **fields: object) -> None:
        if event in _PER_REQUEST:
            key = event, fields.get("queue")
            self._counts[key] += 1
            if self._counts[key] > _PER_SECOND:
                return
        self._write(level, event, message, **fields)

    def _write(self, level: str, event: str, message: str, **fields: object) -> None:
        if self.ulog:
            text = f"POOLMGR:{event}: {_SEVERITIES[level]}: {message}"
            ulog.write(self.ulog, "BBL", f"{text}\n{fields.get('detail') or ''}")
        record = {"timestamp": timestamp(), "level": level, "event": event, "message": message, **fields}
        self.file.write(json.dumps(record, default=repr).encode() + b"\n")

    def summarize(self) -> None:
        """Once a second."""
        counts, self._counts = self._counts, Counter()
        for (event, queue), count in counts.items():
            if (more := count - _PER_SECOND) > 0:
                message = f"{more} more {event} events in the last second" + (f" in {queue}" if queue else "")
                self._write("warning", "repeated", message, of=event, count=more, queue=queue)
        if lost := self.file.lost:
            self.file.lost = 0
            self.log(
                "warning",
                "log_gap",
                f"{lost} events were lost while this log could not be written",
                count=lost,
            )
            if self.file.lost:
                self.file.lost = lost
