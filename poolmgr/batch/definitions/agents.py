"""Server definitions."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from poolmgr.batch.definitions.hours import Hours
from poolmgr.batch.definitions.notices import Recipient
from poolmgr.batch.definitions.values import Ceiling, Count, Model, Name, Priority, Seconds, Span, Zone, typed
from ubb.diagnostics import suggest
from ubb.values import Invalid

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


class Daemon(Model):
    group: Name
    sleep: Span = 60
    recycle: Count = 0  # cycles; 0 for never


class Agent(Model):
    sleep: Annotated[Span, Field(le=9999)] = 15
    heartbeat: Span = 10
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
    daemon: Daemon | None = None
    notify: tuple[Recipient, ...] = ()
    overload_limit: Seconds = 900  # between notices of an overload; 0 for one in each sleep time
