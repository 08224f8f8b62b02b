"""Removing what is older than `keep`, and what has been deleted."""

import math

from poolmgr.batch import output
from poolmgr.batch.definitions.model import Definitions
from poolmgr.batch.duties.cycle import Cycle
from poolmgr.batch.store import purge

_INTERVAL = 60.0
_AT_ONCE = 500


class Purger:
    def __init__(self, definitions: Definitions) -> None:
        self._keep = definitions.keep
        self._output = definitions.places.output
        self._interval = min(_INTERVAL, self._keep)
        self._last = -math.inf
        self._swept = -1

    def purge(self, cycle: Cycle) -> None:
        if not 0 <= cycle.now - self._last < self._interval:
            transaction, cutoff = cycle.records.transaction, cycle.now - self._keep
            cycle.purged += purge.requests_before(transaction, cutoff, _AT_ONCE)
            if len(cycle.purged) >= _AT_ONCE:
                cycle.wake_by(cycle.now + 0.05)  # which leaves other writers their turn
                return
            purge.skips_before(transaction, cutoff)
            # Another host may have purged requests whose output is here.
            self._swept, old = output.next_shelf(self._output, self._swept, cutoff)
            cycle.purged += purge.absent(transaction, old)
            self._last = cycle.now
        cycle.wake_by(self._last + self._interval)
