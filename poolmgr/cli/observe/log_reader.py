"""Reads a domain's event log and its servers' output as one stream, across log rotations."""

import contextlib
import glob
import heapq
import json
import os
from collections.abc import Collection, Iterator
from datetime import datetime
from typing import Any, NamedTuple

from poolmgr.cli.output import one_line
from poolmgr.runtime.logs import Tail, events_path, output_dir, output_path


class LogRecord(NamedTuple):
    timestamp: str
    fields: dict[str, Any]

    @property
    def text(self) -> str:
        fields = self.fields
        when = datetime.fromisoformat(self.timestamp).astimezone().strftime("%Y-%m-%d %H:%M:%S.%f")[:-3]
        if fields["event"] == "output":
            return f"{when} {fields['source']} {fields['message']}"
        lines = [f"{when} {fields['level']:7} {fields['event']}: {one_line(fields['message'])}"]
        if trace := [f"{key}={fields[key]}" for key in ("request", "root", "traceparent") if key in fields]:
            lines[0] += f" ({' '.join(trace)})"
        return "\n    ".join(lines + fields.get("detail", "").splitlines())


class LogReader:
    """Reads the records of the servers and queues in `names`, or of all of them if it is None."""

    def __init__(
        self, state_dir: str, names: Collection[str] | None = None, *, output: bool = True, since: str = ""
    ) -> None:
        self._state_dir = state_dir
        self._names = names
        self._output = output
        self._since = since
        self._events = Tail(events_path(state_dir), older=not since)
        self._outputs: dict[str, Tail] = {}

    def read(self) -> Iterator[LogRecord]:
        """Return the records that were written since the last call, oldest first."""
        for path in self._output_paths():
            if path not in self._outputs:
                self._outputs[path] = Tail(path, older=not self._since)
        sources = [self._read_events(), *map(_read_output, self._outputs.values())]
        merged = heapq.merge(*sources, key=lambda record: record.timestamp)
        return (record for record in merged if record.timestamp >= self._since)

    def _output_paths(self) -> list[str]:
        if not self._output:
            return []
        if self._names is None:
            return glob.glob(os.path.join(glob.escape(output_dir(self._state_dir)), "*.log"))
        return [output_path(self._state_dir, name) for name in self._names]

    def _read_events(self) -> Iterator[LogRecord]:
        for text in self._events.lines():
            with contextlib.suppress(ValueError, KeyError, TypeError):  # A full disk may cut a line short.
                event = json.loads(text)
                if self._names is None or event.get("server", event.get("queue")) in self._names:
                    yield LogRecord(event["timestamp"], event)


def _read_output(tail: Tail) -> Iterator[LogRecord]:
    for text in tail.lines():
        with contextlib.suppress(ValueError):
            when, rest = text.split(" ", 1)
            source, message = rest.split("] ", 1)
            datetime.fromisoformat(when)
            fields = {"timestamp": when, "event": "output", "source": f"{source}]", "message": message}
            yield LogRecord(when, fields)
