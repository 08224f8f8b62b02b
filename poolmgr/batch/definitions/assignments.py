"""Work assignments, with their workshifts filled in."""

from pydantic import ConfigDict, Field

from poolmgr.batch.definitions.schedules import Schedule
from poolmgr.batch.definitions.tasks import HEALTH_CHECK
from poolmgr.batch.definitions.values import Count, Model, Name, Names, Seconds

PROPERTIES = ("process", "user", "category", "type")


class Match(Model):
    """A specialization. All that it gives must hold, and a list of values means any one of them."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    process: Names = ()  # its own name, or that of a job that it is part of
    user: Names = ()
    category: Names = ()
    type: Names = ()
    all_of: tuple["Match", ...] = Field((), alias="all")
    any_of: tuple["Match", ...] = Field((), alias="any")
    unless: "Match | None" = Field(None, alias="not")


class Workshift(Model):
    name: Name
    threads: Count
    schedule: Schedule | None = None  # None for always
    duration: Seconds = 0


class Assignment(Model):
    name: Name
    enabled: bool = True
    match: Match = Match()
    workshifts: tuple[Workshift, ...] = ()


QUARANTINE = Assignment(
    name="ESSInternalWA",
    match=Match(process=(HEALTH_CHECK.name,)),
    workshifts=(Workshift(name="always", threads=1),),
)
