"""Removing what is older than `keep`, and what has been deleted."""

import math

from poolmgr.batch.definitions.model.definitions import Definitions
from poolmgr.batch.execution import output
from poolmgr.batch.scheduling.cycle import Cycle
from poolmgr.batch.store import purge

_INTERVAL, _DAY = 60.0, 86400.0
_AT_ONCE = 500


class Purger:
    def __init__(self, definitions: Definitions) -> None:
        self._keep = definitions.keep
        self._output = definitions.storage.output
        self._interval = min(_INTERVAL, self._keep)
        self._last = self._tidied = -math.inf
        self._swept = -1
        self._cutoff: float | None = None
        self._old: list[int] = []

    def purge(self, cycle: Cycle) -> None:
        if not 0 <= cycle.now - self._last < self._interval:
            transaction, cutoff = cycle.records.transaction, cycle.now - self._keep
            purged = purge.requests_before(transaction, cutoff, _AT_ONCE)
            cycle.purged += purged
            cycle.never_ran = {instance for instance, ran in purged.items() if not ran}
            if len(cycle.purged) >= _AT_ONCE:
                cycle.wake_by(cycle.now + 0.05)  # which leaves other writers their turn
                return
            purge.history_before(transaction, cutoff)
            if cycle.purged and not 0 <= cycle.now - self._tidied < _DAY:
                self._tidied = cycle.now
                purge.unused_terms(transaction)
            cycle.purged += purge.absent(transaction, self._old)
            self._last, self._old, self._cutoff = cycle.now, [], cutoff
        cycle.wake_by(self._last + self._interval)

    def survey(self) -> None:
        """Another host may have purged requests whose output is here. This is not for a transaction."""
        if self._cutoff is not None:
            self._swept, self._old = output.next_shelf(self._output, self._swept, self._cutoff)
            self._cutoff = None
