"""The kinds of value in batch.yaml. Each is read from the text that was typed, and from its own JSON."""

import re
from enum import StrEnum
from typing import Annotated, Any
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from poolmgr.config.tuning import parse_duration

NAME = re.compile(r"\w[\w .@/-]{0,63}(?<! )")


class Model(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Priority(StrEnum):
    HIGH = "high"
    MEDIUM = "medium"
    LOW = "low"


def _seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    days = re.fullmatch(r"(\d{1,5}(?:\.\d+)?) ?d", value.strip(), re.ASCII)
    return float(days[1]) * 86400 if days else parse_duration(value)


def _name(text: str) -> str:
    if not NAME.fullmatch(text):
        raise ValueError("a name has up to 64 letters, digits, blanks and any of _ . @ / -")
    return text


def _zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError("there is no such time zone; write one such as Europe/Dublin or UTC") from None
    return name


Seconds = Annotated[float, BeforeValidator(_seconds)]
Span = Annotated[Seconds, Field(gt=0)]
Count = Annotated[int, Field(ge=0, le=10**6)]
Name = Annotated[str, AfterValidator(_name)]
Zone = Annotated[str, AfterValidator(_zone)]
Names = Annotated[tuple[Name, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
