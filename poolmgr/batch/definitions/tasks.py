"""Processes and jobs, with every reference filled in. A request keeps one of these for life."""

from collections.abc import Iterator
from typing import Any, Literal

from pydantic import Field

from poolmgr.batch.definitions.values import Ceiling, Count, Model, Name, Names, Priority, Seconds, Span


class Task(Model):
    name: Name
    type: Name = "Python"
    category: Name = "Default"
    priority: Priority = Priority.MEDIUM
    server: Name | None = None
    params: dict[str, Any] = Field(default_factory=dict)
    max_concurrent: Ceiling = None  # across all servers
    excludes: Names = ()
    restartable: bool = True
    retries: Count = 0
    retry_delay: Seconds = 0
    timeout: Span | None = None
    recovery: "Task | None" = None

    # A process has one of these two.
    run: str | None = None  # MODULE:FUNCTION
    command: tuple[str, ...] = ()
    api_aware: bool = False  # a command that must report its own status

    # A job has both of these.
    mode: Literal["serial", "parallel"] | None = None
    items: tuple["Task", ...] = ()

    item_params: dict[str, Any] = Field(default_factory=dict)  # of an item; they outrank its job's

    # Of an item of a serial job: whether it runs after the one before it has ended that way.
    run_always_on_warning: bool = False
    run_always_on_error: bool = False

    def processes(self, within: tuple["Task", ...] = ()) -> Iterator[tuple["Task", ...]]:
        """The way down to each process that it is made of: the jobs, outermost first, then the process."""
        if self.mode is None:
            yield (*within, self)
        for item in self.items:
            yield from item.processes((*within, self))


HEALTH_CHECK = Task(name="HEALTHCHECK", run="poolmgr.batch.health:check")
