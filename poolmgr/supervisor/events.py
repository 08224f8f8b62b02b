"""The event log: one JSON object a line."""

from collections import Counter
from typing import Any

import structlog

from poolmgr import ulog
from poolmgr.core.shell import Level
from poolmgr.logfile import LogFile, events_path, timestamp

# Events that a request can cause. Beyond this many a second, of one kind and queue, they are only counted.
_PER_REQUEST = frozenset(
    {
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


class _Sink:
    def __init__(self, file: LogFile) -> None:
        self._file = file

    def info(self, text: str) -> None:
        self._file.write(text.encode() + b"\n")

    warning = error = info


def _stamp(_: object, level: str, fields: Any) -> dict[str, Any]:
    return {"timestamp": timestamp(), "level": level, "event": fields.pop("event"), **fields}


class Events:
    def __init__(self, state_dir: str, size: int, ulog: str | None = None) -> None:
        self.ulog = ulog
        self.file = LogFile(events_path(state_dir), size)
        self._logger = structlog.wrap_logger(
            _Sink(self.file),
            processors=[self._copy, _stamp, structlog.processors.JSONRenderer()],
            wrapper_class=structlog.BoundLogger,
        ).bind()
        self._counts: Counter[tuple[str, object]] = Counter()

    def log(self, level: Level, event: str, message: str, **fields: object) -> None:
        if event in _PER_REQUEST:
            key = event, fields.get("queue")
            self._counts[key] += 1
            if self._counts[key] > _PER_SECOND:
                return
        getattr(self._logger, level)(event, message=message, **fields)

    def _copy(self, _: object, level: str, fields: Any) -> Any:
        if self.ulog:
            text = f"POOLMGR:{fields['event']}: {_SEVERITIES[level]}: {fields['message']}"
            ulog.write(self.ulog, "BBL", f"{text}\n{fields.get('detail') or ''}")
        return fields

    def summarize(self) -> None:
        """Once a second."""
        counts, self._counts = self._counts, Counter()
        for (event, queue), count in counts.items():
            if (more := count - _PER_SECOND) > 0:
                message = f"{more} more {event} events in the last second" + (f" in {queue}" if queue else "")
                self._logger.warning("repeated", message=message, of=event, count=more, queue=queue)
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
