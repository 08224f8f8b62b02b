"""The three kinds of schedule. Each says on which dates it runs, and when on such a date.

Ticks are whole microseconds since the epoch, so that no instant depends on where a sum began.
"""

import functools
import heapq
import itertools
from calendar import monthrange
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from typing import Annotated, Protocol, Self

from cronsim import CronSim, CronSimError
from pydantic import ConfigDict, Field, model_validator

from poolmgr.batch.definitions.calendars import times as names
from poolmgr.batch.definitions.calendars.times import (
    DAY,
    LAST_YEAR,
    ONE_DAY,
    Day,
    local,
    parse_date,
    parse_wall,
    show_wall,
    wall_of,
)
from poolmgr.batch.definitions.model.values import Model, Span, listed
from ubb.durations import format_duration
from ubb.values import Invalid

TICKS = 10**6
LAST_TICK = int(datetime.fromisoformat(f"{LAST_YEAR}-01-01T00:00Z").timestamp()) * TICKS

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
# The rarest day, such as a fifth Friday in February, comes at least every 40 years.
_BARREN_MONTHS = 41 * 12


class Pattern(Protocol):
    def own_dates(self, first: date, zone: str | None) -> Iterator[date]:
        """In order, from `first` on."""

    def ticks(self, due: date, day: date, zone: str | None) -> list[Sequence[int]]:
        """The runs of `due` when held on `day`, as rising series from its midnight to two days later."""


@dataclass(frozen=True)
class Interval:
    grid: range

    def own_dates(self, first: date, zone: str | None) -> Iterator[date]:
        while rest := self.since(Day.of(first, zone).once(0) * TICKS):
            first = max(first, local(rest[0] // TICKS, zone).date())
            yield first
            first += ONE_DAY

    def ticks(self, due: date, day: date, zone: str | None) -> list[Sequence[int]]:
        clock = Day.of(due, zone)
        own = range(self.since(clock.once(0) * TICKS).start, clock.once(DAY) * TICKS, self.grid.step)
        if due == day:
            return [own]
        moved = Day.of(day, zone)
        return [[moved.once(wall_of(local(tick // TICKS, zone))) * TICKS + tick % TICKS] for tick in own]

    def since(self, tick: int) -> range:
        return self.grid[max(0, -((self.grid.start - tick) // self.grid.step)) :]


@dataclass(frozen=True)
class Cron:
    """cronsim finds the dates. It is given no zone, since in a repeated hour it can step backwards."""

    at_midnight: str
    walls: tuple[int, ...]
    follows_clock: bool  # as in Debian's cron: it is meant as "so often", not as "at this time"

    def own_dates(self, first: date, zone: str | None) -> Iterator[date]:
        eve = datetime.combine(first, time()) - timedelta(seconds=1)
        return (midnight.date() for midnight in CronSim(self.at_midnight, eve))

    def ticks(self, due: date, day: date, zone: str | None) -> list[Sequence[int]]:
        clock = Day.of(day, zone)
        instants = clock.whenever(self.walls) if self.follows_clock else map(clock.once, self.walls)
        return [[instant * TICKS for instant in instants]]


@functools.lru_cache(maxsize=1024)
def parse_cron(text: str) -> Cron:
    fields = _NICKNAMES.get(text.strip().lower(), text).split()
    try:
        parsed = CronSim(" ".join(fields), datetime(2000, 1, 1))
    except (CronSimError, ValueError, RecursionError) as error:
        why = f" ({str(error).lower()})" if isinstance(error, CronSimError) else ""
        fix = 'write MINUTE HOUR DAY MONTH WEEKDAY, such as "30 2 * * mon-fri"'
        raise Invalid(f"is not a cron expression{why}", fix) from None
    times = itertools.product(parsed.hours, parsed.minutes, parsed.seconds)
    walls = tuple(sorted(hour * 3600 + minute * 60 + second for hour, minute, second in times))
    follows_clock = len(parsed.hours) == 24 or any(field.startswith("*") for field in fields[-5:-3])
    return Cron(" ".join(["0 0", *fields[-3:]]), walls, follows_clock)


def _monthly(text: str) -> list[str]:
    names.parse_monthly(text)
    return [text.lower()]


class Calendar(Model):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    at: Annotated[tuple[int, ...], listed(lambda text: [parse_wall(text)])] = (0,)  # seconds after midnight
    days: Annotated[tuple[int, ...], listed(names.parse_weekdays)] = ()  # Monday is 0
    monthly: Annotated[tuple[str, ...], listed(_monthly)] = ()
    months: Annotated[tuple[int, ...], listed(names.parse_months)] = ()  # none for all
    dates: Annotated[tuple[date, ...], listed(lambda text: [parse_date(text)])] = ()
    repeat: Annotated[Span, Field(ge=1)] | None = None
    lasting: Annotated[Span, Field(ge=1, le=DAY)] | None = Field(default=None, alias="for")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.at:
            raise Invalid("has no time in `at`", "write one, such as at: 02:00")
        if self.days and self.monthly:
            raise Invalid("has both `days` and `monthly`", "keep one; `monthly` takes such as 2nd tue")
        if (self.repeat is None) != (self.lasting is None):
            raise Invalid("needs `repeat` and `for` together", "write such as repeat: 15m and for: 2h")
        return self

    def own_dates(self, first: date, zone: str | None) -> Iterator[date]:
        named = sorted(day for day in self.dates if day >= first)
        if self.dates and not (self.days or self.monthly or self.months):
            return iter(named)
        return heapq.merge(named, (day for day in self._by_rule(first) if day >= first))

    def _by_rule(self, first: date) -> Iterator[date]:
        count = fruitful = first.year * 12 + first.month - 1
        while count - fruitful < _BARREN_MONTHS:
            year, month = count // 12, count % 12 + 1
            if not self.months or month in self.months:
                for number in self._in_month(year, month):
                    fruitful = count
                    yield date(year, month, number)
            count += 1

    def _in_month(self, year: int, month: int) -> list[int]:
        if self.monthly:
            return sorted(filter(None, {names.day_of_month(rule, year, month) for rule in self.monthly}))
        weekday, length = monthrange(year, month)
        return [day + 1 for day in range(length) if not self.days or (weekday + day) % 7 in self.days]

    def ticks(self, due: date, day: date, zone: str | None) -> list[Sequence[int]]:
        clock = Day.of(day, zone)
        if not (self.repeat and self.lasting):
            return [[clock.once(wall) * TICKS for wall in sorted(self.at)]]
        # The end is a wall time, so that a series of 24h fills a day of 25 hours too.
        spans = [(clock.once(wall), clock.once(wall + round(self.lasting))) for wall in self.at]
        step = round(self.repeat * TICKS)
        return [range(start * TICKS, max(end, start + 1) * TICKS, step) for start, end in spans]

    def describe(self) -> str:
        rules = [names.show_weekdays(self.days)] if self.days else []
        rules += [f"monthly {', '.join(self.monthly)}"] * bool(self.monthly)
        rules += [f"in {','.join(names.YEAR[month - 1][:3] for month in self.months)}"] * bool(self.months)
        if self.dates:
            dates = str(self.dates[0]) if len(self.dates) == 1 else f"{len(self.dates)} dates"
            rules.append(f"and {dates}" if rules else dates)
        words = f"{' '.join(rules) or 'daily'} at {', '.join(map(show_wall, self.at))}"
        if self.repeat and self.lasting:
            words += f" every {format_duration(self.repeat, exact=True)}"
            words += f" for {format_duration(self.lasting, exact=True)}"
        return words
