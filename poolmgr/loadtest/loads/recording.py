"""Writing a trace from a live domain."""

import json
from datetime import UTC, datetime
from typing import Any, TextIO

from poolmgr.client import admin
from poolmgr.loadtest.loads.trace import FORMAT, VERSION
from poolmgr.runtime.directory import RuntimeDir

_QUEUE_KEYS = ("name", "entries", "services", "start_time")


class Recording:
    """Begins at once. Call `collect` several times a second, and `finish` in the end."""

    def __init__(self, home: RuntimeDir, file: TextIO) -> None:
        self._home = home
        self._file = file
        self.requests = self.lost = self.restarts = 0
        self.duration = 0.0
        queues = self._queues()
        answer = admin.request(home, "record", cursor=None)
        self._cursor, self._origin = answer["cursor"], answer["now"]
        began = datetime.now(UTC).isoformat(timespec="seconds")
        self._write({"format": FORMAT, "version": VERSION, "domain": home.name, "began": began} | queues)

    def collect(self) -> None:
        answer = admin.request(self._home, "record", cursor=self._cursor)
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
        """Start times are noted again, since those of spawns say more than those of the boot."""
        facts = {"duration": round(self.duration, 6), "lost": self.lost, "restarts": self.restarts}
        self._write(facts | (self._queues() if running else {}))

    def _queues(self) -> dict[str, Any]:
        queues = admin.request(self._home, "status")["queues"]
        return {"queues": [{key: queue[key] for key in _QUEUE_KEYS} for queue in queues]}

    def _write(self, *values: Any) -> None:
        self._file.writelines(json.dumps(value) + "\n" for value in values)
        self._file.flush()
