"""What becomes of a recurrence's instants once they are due. Each gives one run or one recorded skip."""

import itertools
from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from poolmgr.batch.definitions.model.definitions import Recurrence
from poolmgr.batch.rules.status import ACTIVE, FINISHED, Status

_AT_ONCE = 2000  # instants; a longer outage is worked off over several cycles


class RecurrenceState(StrEnum):
    ACTIVE = "active"
    HELD = "held"  # its instants count as missed
    STOPPED = "stopped"  # its instants are skipped


class Turn(NamedTuple):
    skipped: Sequence[float] = ()
    reason: str = ""
    run: float | None = None


def is_waiting_for(recurrence: Recurrence, last: Status | None) -> bool:
    """Whether the last request of the series holds the next one back."""
    return not (last is None or last in FINISHED or (last in ACTIVE and recurrence.after == "initiated"))


def turn(
    recurrence: Recurrence, state: RecurrenceState, cursor: float, last: Status | None, now: float
) -> Turn:
    """`cursor` is the latest instant that has been dealt with. It only advances, whatever the clock does."""
    if state is RecurrenceState.HELD or (
        state is RecurrenceState.ACTIVE and is_waiting_for(recurrence, last)
    ):
        return Turn()
    instants = itertools.takewhile(lambda instant: instant <= now, recurrence.schedule.instants(cursor))
    if state is RecurrenceState.STOPPED:
        return Turn(list(itertools.islice(instants, _AT_ONCE)), "the recurrence was stopped")
    if recurrence.missed == "all":
        return Turn(run=next(instants, None))
    due = list(itertools.islice(instants, _AT_ONCE + 1))
    reason = f"missed, and the recurrence has `missed: {recurrence.missed}`"
    if len(due) > _AT_ONCE:
        return Turn(due[:-1], reason)
    if not due or (recurrence.missed == "skip" and now - due[-1] > recurrence.grace):
        return Turn(due, reason)
    return Turn(due[:-1], reason, due[-1])
