"""A domain's event log and its servers' output, read as one, across rotations."""

import contextlib
import glob
import heapq
import json
import os
from collections.abc import Collection, Iterator
from datetime import datetime
from typing import Any, BinaryIO, NamedTuple

from poolmgr.cli.terminal import one_line
from poolmgr.logfile import GENERATIONS, events_path, output_dir, output_path


class Record(NamedTuple):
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


class Journal:
    """`names` are of servers and queues. None stands for all of them."""

    def __init__(
        self, state_dir: str, names: Collection[str] | None = None, *, output: bool = True, since: str = ""
    ) -> None:
        self._state_dir = state_dir
        self._names = names
        self._output = output
        self._since = since
        self._events = _Tail(events_path(state_dir), older=not since)
        self._outputs: dict[str, _Tail] = {}

    def read(self) -> Iterator[Record]:
        """What is new since the last time, oldest first."""
        for path in self._output_paths():
            if path not in self._outputs:
                self._outputs[path] = _Tail(path, older=not self._since)
        sources = [self._read_events(), *map(_read_output, self._outputs.values())]
        merged = heapq.merge(*sources, key=lambda record: record.timestamp)
        return (record for record in merged if record.timestamp >= self._since)

    def _output_paths(self) -> list[str]:
        if not self._output:
            return []
        if self._names is None:
            return glob.glob(os.path.join(glob.escape(output_dir(self._state_dir)), "*.log"))
        return [output_path(self._state_dir, name) for name in self._names]

    def _read_events(self) -> Iterator[Record]:
        for text in self._events.lines():
            with contextlib.suppress(ValueError, KeyError, TypeError):  # a line torn by a full disk
                event = json.loads(text)
                if self._names is None or event.get("server", event.get("queue")) in self._names:
                    yield Record(event["timestamp"], event)


def _read_output(tail: "_Tail") -> Iterator[Record]:
    for text in tail.lines():
        with contextlib.suppress(ValueError):
            when, rest = text.split(" ", 1)
            source, message = rest.split("] ", 1)
            datetime.fromisoformat(when)
            yield Record(
                when, {"timestamp": when, "event": "output", "source": f"{source}]", "message": message}
            )


class _Tail:
    def __init__(self, path: str, *, older: bool) -> None:
        self._path = path
        self._older = [f"{path}.{number}" for number in range(GENERATIONS, 0, -1)] if older else []
        self._file: BinaryIO | None = None

    def lines(self) -> Iterator[str]:
        while self._older:
            with contextlib.suppress(FileNotFoundError), open(self._older.pop(0), "rb") as file:
                yield from _whole_lines(file)
        if self._file is not None:
            replaced = not _is_named(self._file, self._path)
            yield from _whole_lines(self._file)
            if not replaced:
                return
            self._file.close()
            self._file = None
        with contextlib.suppress(FileNotFoundError):
            self._file = open(self._path, "rb")  # noqa: SIM115
            yield from _whole_lines(self._file)


def _is_named(file: BinaryIO, path: str) -> bool:
    with contextlib.suppress(FileNotFoundError):
        found = os.stat(path)
        return os.path.samestat(os.fstat(file.fileno()), found) and found.st_size >= file.tell()
    return False


def _whole_lines(file: BinaryIO) -> Iterator[str]:
    while (text := file.readline()).endswith(b"\n"):
        yield text.decode(errors="replace").rstrip("\r\n")
    file.seek(-len(text), os.SEEK_CUR)
