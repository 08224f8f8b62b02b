"""What happens when a recurrence is due. Each scheduled instant gives one run or one recorded skip."""

import itertools
from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from poolmgr.batch.definitions.model.definitions import Recurrence
from poolmgr.batch.rules.status import ACTIVE, FINISHED, Status

_MAX_SKIPS = 2000  # One cycle skips at most this many instants, so a long outage takes several.


class RecurrenceState(StrEnum):
    ACTIVE = "active"
    HELD = "held"  # Its instants count as missed when it resumes.
    STOPPED = "stopped"  # Its instants are skipped.


class DueInstants(NamedTuple):
    skipped: Sequence[float] = ()
    reason: str = ""  # This says why they are skipped.
    run: float | None = None  # A request is submitted for this instant.


def is_waiting_for(recurrence: Recurrence, last: Status | None) -> bool:
    """Say whether a recurrence must wait for its previous request, which has the status `last`."""
    return not (last is None or last in FINISHED or (last in ACTIVE and recurrence.after == "initiated"))


def due_instants(
    recurrence: Recurrence, state: RecurrenceState, cursor: float, last: Status | None, now: float
) -> DueInstants:
    """Decide which due instants after `cursor` to skip and to run. The cursor never moves back."""
    waiting = state is RecurrenceState.ACTIVE and is_waiting_for(recurrence, last)
    if waiting or state is RecurrenceState.HELD:
        return DueInstants()
    instants = itertools.takewhile(lambda instant: instant <= now, recurrence.schedule.instants(cursor))
    if state is RecurrenceState.STOPPED:
        return DueInstants(list(itertools.islice(instants, _MAX_SKIPS)), "the recurrence was stopped")
    if recurrence.missed == "all":
        return DueInstants(run=next(instants, None))
    due = list(itertools.islice(instants, _MAX_SKIPS + 1))
    reason = f"missed, and the recurrence has `missed: {recurrence.missed}`"
    if len(due) > _MAX_SKIPS:
        return DueInstants(due[:-1], reason)
    if not due or (recurrence.missed == "skip" and now - due[-1] > recurrence.grace):
        return DueInstants(due, reason)
    return DueInstants(due[:-1], reason, due[-1])
