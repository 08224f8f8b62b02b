"""Server definitions."""

from typing import Annotated, Literal

from pydantic import Field

from poolmgr.batch.definitions.schedules import Hours
from poolmgr.batch.definitions.values import Count, Model, Name, Priority, Span, Zone

Mode = Literal["standard", "exclusive"]
Percent = Annotated[float, Field(gt=0, le=100)]


class Limit(Model):
    priority: Priority = Priority.MEDIUM
    max_concurrent: Count | None = None


class Agent(Model):
    """Stored as JSON in users' databases: add fields, with defaults, and never rename one."""

    sleep: Annotated[Span, Field(le=9999)] = 15
    heartbeat: Span = 10
    max_concurrent: Count = 5
    os: str | None = None  # in lower case, as platform.system() would give it
    cpu_threshold: Percent | None = None
    memory_threshold: Percent | None = None
    load_balancing: bool = True
    redistribute: Literal["never", "any_os", "same_os"] = "never"
    categories: dict[Name, Limit] | None = None  # None for every one
    types: dict[Name, Limit] | None = None
    hours: tuple[Hours, ...] = ()  # none for always
    zone: Zone | None = None  # None for the host's
    threads: Count = 25
    dispatcher: bool = True
    assignments: dict[Name, Mode] = {}
