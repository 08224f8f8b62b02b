"""Logging through structlog: the domain's event log, and a logger for the console and the batch servers.

This module is slow to load, so templates, keepers, plain servers and clients never import it.
The loggers here have their own processors, so an application's `structlog.configure` does not affect them.
"""

import json
import sys
from collections import Counter
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from poolmgr.runtime import imports, logs

# structlog would load rich and pygments, only to colour tracebacks.
with imports.hidden("rich"):
    import structlog
    from structlog.typing import EventDict, Processor

# Events that a request can cause. Beyond _PER_SECOND of one kind and queue, they are only counted.
_RATE_LIMITED = frozenset(
    {
        "client_abandoned",
        "deadlock",
        "expired",
        "malformed",
        "message_dead",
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
_ULOG_SEVERITIES = {"info": "INFO", "warning": "WARN", "error": "ERROR"}


def get_logger(write: Callable[[str], object] | None = None) -> structlog.BoundLogger:
    """Return a logger that prints to standard output, or passes each record to `write`.

    `log.warning("database_down", message="cannot connect", tries=3)` gives the line
    `warning database_down: cannot connect (tries=3)`. The other levels are `info` and `error`.
    A server's keeper adds the time and the server's name.
    """
    return _logger(write or _print, _render_text)


class Events:
    """The domain's event log, which has one JSON object on each line. Events are copied to the ULOG too."""

    def __init__(self, state_dir: str, size: int, ulog: str | None = None) -> None:
        self.ulog = ulog
        self.file = logs.LogFile(logs.events_path(state_dir), size)
        self._counts: Counter[tuple[str, object]] = Counter()
        self._logger = _logger(self.file.write, self._limit_rate, self._copy_to_ulog, _render_json)

    def log(self, level: str, event: str, message: str, **fields: object) -> None:
        getattr(self._logger, level)(event, message=message, **fields)

    def summarize(self) -> None:
        """Log how many events were dropped or lost. The supervisor calls this once a second."""
        counts, self._counts = self._counts, Counter()
        for (event, queue), count in counts.items():
            if (more := count - _PER_SECOND) > 0:
                message = f"{more} more {event} events in the last second" + (f" in {queue}" if queue else "")
                self.log("warning", "repeated", message, of=event, count=more, queue=queue)
        if lost := self.file.lost:
            self.file.lost = 0
            message = f"{lost} events were lost while this log could not be written"
            self.log("warning", "log_gap", message, count=lost)
            if self.file.lost:
                self.file.lost = lost

    def _limit_rate(self, _: object, level: str, record: EventDict) -> EventDict:
        if record["event"] in _RATE_LIMITED:
            key = record["event"], record.get("queue")
            self._counts[key] += 1
            if self._counts[key] > _PER_SECOND:
                raise structlog.DropEvent
        return record

    def _copy_to_ulog(self, _: object, level: str, record: EventDict) -> EventDict:
        if self.ulog:
            text = f"POOLMGR:{record['event']}: {_ULOG_SEVERITIES[level]}: {record['message']}"
            logs.write_ulog(self.ulog, "BBL", f"{text}\n{record.get('detail') or ''}")
        return record


def _logger(write: Callable[[Any], object], *processors: Processor) -> structlog.BoundLogger:
    return structlog.BoundLogger(SimpleNamespace(info=write, warning=write, error=write), processors, {})


def _render_json(_: object, level: str, record: EventDict) -> bytes:
    first = {"timestamp": logs.timestamp(), "level": level, "event": record["event"]}
    return json.dumps({**first, **record}, default=repr).encode() + b"\n"


def _render_text(_: object, level: str, record: EventDict) -> str:
    text = f"{level} {record.pop('event')}"
    if "message" in record:
        text += f": {record.pop('message')}"
    if record:
        text += f" ({' '.join(f'{key}={value}' for key, value in record.items())})"
    return logs.escape(text)


def _print(text: str) -> None:
    sys.stdout.write(f"{text}\n")  # one write, so that the lines of two threads do not mix
    sys.stdout.flush()
