"""Submitting the recurrences. Any agent may, since a series advances in the transaction that submits."""

import math
from collections.abc import Mapping

from poolmgr.batch.api.request import moment, shown
from poolmgr.batch.definitions.model.definitions import Recurrence
from poolmgr.batch.rules.recurring import turn
from poolmgr.batch.scheduling.cycle import Cycle
from poolmgr.batch.store import recurrences as series
from poolmgr.batch.store import submitting
from poolmgr.batch.store.recurrences import StoredRecurrence


class RecurrenceSubmitter:
    def __init__(self, recurrences: Mapping[str, Recurrence]) -> None:
        self._recurrences = recurrences
        self._next = dict.fromkeys(recurrences, -math.inf)  # before which there is no need to look

    def advance(self, cycle: Cycle) -> None:
        due = [name for name, instant in self._next.items() if instant <= cycle.now]
        stored = series.read(cycle.records.transaction) if due else {}
        for name in due:
            recurrence = self._recurrences[name]
            # From what was read, not from what is written now, which may yet be rolled back.
            self._next[name] = next(recurrence.schedule.instants(stored[name].reached), math.inf)
            if _take_turn(cycle, recurrence, stored[name]):
                cycle.wake_by(cycle.now)
        cycle.wake_by(
            min((instant for instant in self._next.values() if instant > cycle.now), default=math.inf)
        )


def _take_turn(cycle: Cycle, recurrence: Recurrence, stored: StoredRecurrence) -> bool:
    transaction, name, reached = cycle.records.transaction, recurrence.name, stored.reached
    skipped, reason, instant = turn(recurrence, stored.state, reached, stored.latest_status, cycle.now)
    if skipped:
        series.skip(transaction, name, reached, skipped, reason)
        reached = skipped[-1]
    if instant is not None:
        try:
            instance = submitting.submit(
                *(cycle.records, recurrence.task, recurrence.params, recurrence.user),
                run_control=recurrence.run_control,
                server=recurrence.server,
                due=instant,
                series=name,
                instant=instant,
            )
            series.write(transaction, name, latest=instance)
        except submitting.Refusal as error:
            series.skip(transaction, name, reached, [instant], str(error))
            cycle.notes.append(f"{name} has skipped {shown(moment(instant))}: {error}")
        reached = instant
    if reached != stored.reached:
        series.write(transaction, name, reached=reached)
    return reached != stored.reached
