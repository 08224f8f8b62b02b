"""Work assignments, with their workshifts filled in."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from pydantic import ConfigDict, Field

from poolmgr.batch.definitions.schedules import Schedule
from poolmgr.batch.definitions.tasks import HEALTH_CHECK, Task
from poolmgr.batch.definitions.values import Count, Model, Name, Names, Seconds

PROPERTIES = ("process", "user", "category", "type")


class Match(Model):
    """A specialization. All that it gives must hold, and a list of values means any one of them."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    process: Names = ()  # its own name, or that of a job that it is part of
    user: Names = ()
    category: Names = ()
    type: Names = ()
    all_of: tuple["Match", ...] = Field(default=(), alias="all")
    any_of: tuple["Match", ...] = Field(default=(), alias="any")
    unless: "Match | None" = Field(default=None, alias="not")

    def holds(self, names: Collection[str], user: str, category: str, type: str) -> bool:
        """`names` are the request's own and those of the jobs that it is part of."""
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
        """Whether a request can match both. Without `tasks`, no process is taken to be part of a job."""
        both = Match(all=(self, other))
        names, users, categories, types = (both._samples(key) for key in PROPERTIES)
        kinds: Iterable[tuple[tuple[str, ...], str, str]]
        if tasks is None:
            kinds = itertools.product([(name,) for name in names], categories, types)
        else:
            ways = (way for task in tasks for way in task.processes())
            kinds = ((tuple(step.name for step in way), way[-1].category, way[-1].type) for way in ways)
        return any(both.holds(own, user, category, type) for own, category, type in kinds for user in users)

    def _parts(self) -> Iterator["Match"]:
        yield self
        for part in filter(None, (*self.all_of, *self.any_of, self.unless)):
            yield from part._parts()

    def _samples(self, key: str) -> list[str]:
        """One of each set of values that no condition tells apart. "" is for those that none mentions."""
        mentions = defaultdict(list)
        for number, part in enumerate(self._parts()):
            for value in getattr(part, key):
                mentions[value].append(number)
        return ["", *{tuple(numbers): value for value, numbers in mentions.items()}.values()]


class Workshift(Model):
    name: Name
    threads: Count
    schedule: Schedule | None = None  # None for always
    duration: Seconds = 0

    def opening(self, now: float) -> float | None:
        """When it opened if it is open, else when it next will. None if it never will."""
        return next(self.schedule.instants(now - self.duration), None) if self.schedule else now

    def active(self, now: float) -> bool:
        opening = self.opening(now)
        return self.threads > 0 and opening is not None and opening <= now


class Assignment(Model):
    name: Name
    enabled: bool = True
    match: Match = Match()
    workshifts: tuple[Workshift, ...] = ()

    def flaw(self) -> str | None:
        """Why it cannot be bound at any time."""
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

    def unbindable(self, now: float) -> str | None:
        """Why it cannot be bound now, in words that can follow "NAME cannot be bound: "."""
        expired = (shift.name for shift in self.workshifts if shift.opening(now) is None)
        return self.flaw() or next((f"the schedule of its workshift {n} has expired" for n in expired), None)

    def threads(self, now: float) -> int:
        """Of the active workshifts, a scheduled one counts first, then the shortest, then the first."""
        active = [shift for shift in self.workshifts if self.enabled and shift.active(now)]
        return min(active, key=lambda s: (s.schedule is None, s.duration)).threads if active else 0


QUARANTINE = Assignment(
    name="ESSInternalWA",
    match=Match(process=(HEALTH_CHECK.name,)),
    workshifts=(Workshift(name="always", threads=1),),
)
