"""Agents, with their operation times, work assignments, workshifts and daemon programs."""

import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, model_validator

from poolmgr.batch.definitions.calendars import times
from poolmgr.batch.definitions.calendars.schedule import Schedule
from poolmgr.batch.definitions.model.delivery import Recipient
from poolmgr.batch.definitions.model.tasks import HEALTH_CHECK, Task
from poolmgr.batch.definitions.model.values import (
    Ceiling,
    Count,
    Duration,
    Function,
    Model,
    Name,
    Names,
    Priority,
    Seconds,
    Zone,
    typed,
)
from ubb.diagnostics import suggest
from ubb.values import Invalid

_FORM = "write such as mon-fri 08:00-17:00, sun, 22:00-06:00 or 24x7"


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


class Hours(Model):
    """One period of an agent's operation times, written as `mon-fri 08:00-17:00`."""

    days: tuple[int, ...]  # the days on which the period opens; Monday is 0
    opens: int  # minutes after midnight
    closes: int  # on the next day, unless it is later than `opens`

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        text = "daily" if value.lower() in ("24x7", "24/7") else value
        names = re.split(r"\d", text, maxsplit=1)[0]
        ends = re.split("[-\u2013]", text[len(names) :] or "00:00-24:00")
        if len(ends) != 2 or not text.strip():
            raise Invalid("is not days and a range of times", _FORM)
        days = {
            day
            for part in (names.strip() or "daily").split(",")
            for day in times.parse_weekdays(part.strip())
        }
        try:
            opens, closes = times.parse_wall(ends[0]), times.parse_wall(ends[1], latest=times.DAY)
        except Invalid:
            raise Invalid("has a time that is not from 00:00 to 24:00", _FORM) from None
        if opens % 60 or closes % 60:
            raise Invalid("has seconds", "write hours and minutes")
        return {"days": sorted(days), "opens": opens // 60, "closes": closes // 60}

    def covers(self, instant: float, zone: str | None) -> bool:
        now = times.local(instant, zone)
        minute = now.hour * 60 + now.minute
        closes = self.closes if self.closes > self.opens else self.closes + 1440
        return any(
            (now.weekday() - ago) % 7 in self.days and self.opens <= minute + ago * 1440 < closes
            for ago in (0, 1)
        )

    def __str__(self) -> str:
        days = times.show_weekdays(self.days)
        hours = f"{times.show_wall(self.opens * 60)}-{times.show_wall(self.closes * 60)}"
        if hours == "00:00-24:00":
            return "24x7" if days == "daily" else days
        return hours if days == "daily" else f"{days} {hours}"


class Match(Model):
    """The requests that an assignment takes. Every condition must hold; a list means any of its values."""

    process: Names = ()  # the request's name, or that of a job that contains it
    user: Names = ()
    category: Names = ()
    type: Names = ()
    all_of: tuple["Match", ...] = Field(default=(), alias="all")
    any_of: tuple["Match", ...] = Field(default=(), alias="any")
    unless: "Match | None" = Field(default=None, alias="not")

    def holds(self, names: Collection[str], user: str, category: str, type: str) -> bool:
        """Tell whether a request matches. `names` has its own name and those of the jobs that contain it."""
        request = (names, user, category, type)
        return (
            (not self.process or any(name in names for name in self.process))
            and (not self.user or user in self.user)
            and (not self.category or category in self.category)
            and (not self.type or type in self.type)
            and all(part.holds(*request) for part in self.all_of)
            and (not self.any_of or any(part.holds(*request) for part in self.any_of))
            and not (self.unless and self.unless.holds(*request))
        )

    def overlaps(self, other: "Match", tasks: Iterable[Task] | None = None) -> bool:
        """Tell whether a request can match both. Without `tasks`, no process counts as part of a job."""
        both = Match(all=(self, other))
        names, users, categories, types = (
            _samples(both, key) for key in ("process", "user", "category", "type")
        )
        kinds: Iterable[tuple[tuple[str, ...], str, str]]
        if tasks is None:
            kinds = itertools.product([(name,) for name in names], categories, types)
        else:
            paths = (path for task in tasks for path in task.processes())
            kinds = ((tuple(step.name for step in path), path[-1].category, path[-1].type) for path in paths)
        return any(both.holds(own, user, category, type) for own, category, type in kinds for user in users)


def _parts(match: Match) -> Iterator[Match]:
    yield match
    for part in filter(None, (*match.all_of, *match.any_of, match.unless)):
        yield from _parts(part)


def _samples(match: Match, key: str) -> list[str]:
    """Return one of each set of values that the match treats alike. "" stands for those it never names."""
    mentions = defaultdict(list)
    for number, part in enumerate(_parts(match)):
        for value in getattr(part, key):
            mentions[value].append(number)
    return ["", *{tuple(numbers): value for value, numbers in mentions.items()}.values()]


class Workshift(Model):
    name: Name
    threads: Count
    schedule: Schedule | None = None  # None for always
    duration: Seconds = 0

    def opening(self, now: float) -> float | None:
        """Return when the workshift opened if it is open, or else when it next opens. None means never."""
        return next(self.schedule.instants(now - self.duration), None) if self.schedule else now

    def active(self, now: float) -> bool:
        opening = self.opening(now)
        return self.threads > 0 and opening is not None and opening <= now


class WorkAssignment(Model):
    name: Name
    enabled: bool = True
    match: Match = Match()
    workshifts: tuple[Workshift, ...] = ()

    def why_invalid(self) -> str | None:
        """Return why the assignment can never be bound, or None."""
        if not self.enabled:
            return "it is disabled"
        if not self.workshifts:
            return "it has no workshift"
        for shift in self.workshifts:
            if shift.threads < 1:
                return f"its workshift {shift.name} has no threads"
            if shift.schedule and shift.duration < 1:
                return f"its workshift {shift.name} has a schedule, but no duration of 1s or more"
        return None

    def why_unbindable(self, now: float) -> str | None:
        """Return why the assignment cannot be bound now, in words that follow "NAME cannot be bound: "."""
        expired = next((shift.name for shift in self.workshifts if shift.opening(now) is None), None)
        return self.why_invalid() or (expired and f"the schedule of its workshift {expired} has expired")

    def threads(self, now: float) -> int:
        """Return the active workshift's threads. A scheduled one wins, then the shortest, then the first."""
        active = [shift for shift in self.workshifts if self.enabled and shift.active(now)]
        return min(active, key=lambda s: (s.schedule is None, s.duration)).threads if active else 0


QUARANTINE = WorkAssignment(
    name="ESSInternalWA",
    match=Match(process=(HEALTH_CHECK.name,)),
    workshifts=(Workshift(name="always", threads=1),),
)


_SYSTEMS = {name: name for name in ("linux", "windows", "darwin", "freebsd", "aix", "sunos", "os390")}
_SYSTEMS |= {"unix": "linux", "macos": "darwin", "solaris": "sunos"}


def _system(text: str) -> str:
    if text.lower() not in _SYSTEMS:
        raise Invalid("is not an operating system", suggest(text, _SYSTEMS, "write linux, or leave it out"))
    return _SYSTEMS[text.lower()]


def _percent(text: str) -> str:
    if re.fullmatch(r"0?\.\d+", text):
        raise Invalid("could be a fraction or a percentage", "write it with a %, such as 85%")
    return text.removesuffix("%").strip()


Mode = Literal["standard", "exclusive"]
Percent = Annotated[float, Field(gt=0, le=100), typed(_percent)]


class Limit(Model):
    priority: Priority = Priority.MEDIUM
    max_concurrent: Ceiling = None


class Distribution(Model):
    node: Name
    max_attempts: Annotated[Count, Field(ge=1)] = 3
    interval: Seconds = 60
    system_files: bool = False


class Agent(Model):
    sleep: Annotated[Duration, Field(le=9999)] = 15
    heartbeat: Duration = 10
    max_concurrent: Count = 5
    os: Annotated[str, AfterValidator(_system)] | None = None  # as platform.system(), in lower case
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
    assignments: dict[Name, Mode] = Field(default_factory=dict)
    distribution: Distribution | None = None
    daemon: DaemonSettings | None = None
    notify: tuple[Recipient, ...] = ()
    overload_limit: Seconds = 900  # between notices of an overload; 0 for one in each sleep time
