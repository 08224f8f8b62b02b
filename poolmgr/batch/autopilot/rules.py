"""Decides whether an autopilot row is submitted."""

from enum import StrEnum
from typing import NamedTuple

from poolmgr.batch.definitions.model.tasks import AutopilotRow
from ubb.durations import format_duration

_ROUNDING = 0.001  # times are floats, and a wait must not fall short by their rounding


class RowDecision(StrEnum):
    OFF = "off"
    WAIT = "wait"
    SUBMIT = "submit"
    CEILING = "ceiling"
    FAULT = "fault"


class RowState(NamedTuple):
    switch: bool | None = None  # an operator's on or off, while it differs from the file's
    since: float | None = None  # when the row was last submitted or switched on
    tick: float | None = None  # the time of the last decision
    backlog: int | None = None
    decision: str | None = None
    reason: str | None = None
    latest: int | None = None  # the last request that it has submitted

    def is_active(self, row: AutopilotRow) -> bool:
        return row.active if self.switch is None else self.switch


def decide(row: AutopilotRow, wait: float, count: int, in_flight: int | None) -> tuple[RowDecision, str]:
    """Decide an active row. `in_flight` is an unfinished request of the same process and run control."""
    if row.max_count and count > row.max_count:
        problem = f"the count of {count} is above the max_count of {row.max_count}"
        return RowDecision.CEILING, f"{problem}; run it by hand, or raise max_count"
    if in_flight:
        return RowDecision.WAIT, f"request {in_flight} has not finished"
    if wait + _ROUNDING < row.min_wait:
        return RowDecision.WAIT, f"the min_wait of {format_duration(row.min_wait, exact=True)} has not passed"
    if row.skip_if_empty and not count:
        return RowDecision.WAIT, "there is nothing to do"
    if count >= row.min_count:
        return RowDecision.SUBMIT, f"the count of {count} has reached the min_count of {row.min_count}"
    if row.max_wait and wait + _ROUNDING >= row.max_wait:
        return RowDecision.SUBMIT, f"the max_wait of {format_duration(row.max_wait, exact=True)} has passed"
    return RowDecision.WAIT, f"the count of {count} is below the min_count of {row.min_count}"
