"""A daemon's settings, and the programs that it runs in each of its cycles."""

from dataclasses import dataclass, field
from typing import Any

from poolmgr.batch.definitions.model.values import Count, Duration, Function, Model, Name, Seconds


@dataclass(frozen=True)
class FileWatch:
    pattern: str
    submit: str
    settle: Seconds = 10
    marker: str | None = None
    user: Name = "scheduler"


@dataclass(frozen=True)
class DaemonProgram:
    name: str
    run: Function | None = None
    watch: FileWatch | None = None
    params: dict[str, Any] = field(default_factory=dict)
    timeout: Duration = 600


class DaemonSettings(Model):
    group: Name
    sleep: Duration = 60
    recycle: Count = 0  # cycles; 0 for never
