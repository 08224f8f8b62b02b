"""An agent's operation times."""

import re
from typing import Any

from pydantic import model_validator

from poolmgr.batch.definitions.clock import DAY, local, parse_wall, show_wall
from poolmgr.batch.definitions.days import parse_weekdays, show_weekdays
from poolmgr.batch.definitions.values import Model
from ubb.values import Invalid

_FORM = "write such as mon-fri 08:00-17:00, sun, 22:00-06:00 or 24x7"


class Hours(Model):
    """One stretch of an agent's operation times, written as `mon-fri 08:00-17:00`."""

    days: tuple[int, ...]  # on which it opens; Monday is 0
    opens: int  # minutes after midnight
    closes: int  # the next day, if that is not after it opens

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        text = "daily" if value.lower() in ("24x7", "24/7") else value
        names = re.split(r"\d", text, maxsplit=1)[0]
        times = re.split("[-\u2013]", text[len(names) :] or "00:00-24:00")
        if len(times) != 2 or not text.strip():
            raise Invalid("is not days and a range of times", _FORM)
        days = {day for part in (names.strip() or "daily").split(",") for day in parse_weekdays(part.strip())}
        try:
            opens, closes = parse_wall(times[0]), parse_wall(times[1], latest=DAY)
        except Invalid:
            raise Invalid("has a time that is not from 00:00 to 24:00", _FORM) from None
        if opens % 60 or closes % 60:
            raise Invalid("has seconds", "write hours and minutes")
        return {"days": sorted(days), "opens": opens // 60, "closes": closes // 60}

    def covers(self, instant: float, zone: str | None) -> bool:
        now = local(instant, zone)
        minute = now.hour * 60 + now.minute
        closes = self.closes if self.closes > self.opens else self.closes + 1440
        return any(
            (now.weekday() - ago) % 7 in self.days and self.opens <= minute + ago * 1440 < closes
            for ago in (0, 1)
        )

    def __str__(self) -> str:
        days, times = show_weekdays(self.days), f"{show_wall(self.opens * 60)}-{show_wall(self.closes * 60)}"
        if times == "00:00-24:00":
            return "24x7" if days == "daily" else days
        return times if days == "daily" else f"{days} {times}"
