"""The step of a cycle that purges deleted requests, and those older than the `keep` setting."""

import math

from poolmgr.batch.definitions.model.definitions import Definitions
from poolmgr.batch.execution import output
from poolmgr.batch.scheduling.cycle import Cycle
from poolmgr.batch.store import purge

_INTERVAL, _DAY = 60.0, 86400.0
_BATCH_SIZE = 500


class Purger:
    def __init__(self, definitions: Definitions) -> None:
        self._keep = definitions.keep
        self._output = definitions.storage.output
        self._interval = min(_INTERVAL, self._keep)
        self._last_purge = self._last_key_purge = -math.inf
        self._scan_position = -1
        self._cutoff: float | None = None
        self._old_output: list[int] = []

    def purge(self, cycle: Cycle) -> None:
        if not 0 <= cycle.now - self._last_purge < self._interval:
            transaction, cutoff = cycle.records.transaction, cycle.now - self._keep
            purged = purge.requests_before(transaction, cutoff, _BATCH_SIZE)
            cycle.purged += purged
            cycle.never_ran = {instance for instance, ran in purged.items() if not ran}
            if len(cycle.purged) >= _BATCH_SIZE:
                cycle.wake_by(cycle.now + 0.05)  # Other writers get the lock meanwhile.
                return
            purge.history_before(transaction, cutoff)
            if cycle.purged and not 0 <= cycle.now - self._last_key_purge < _DAY:
                self._last_key_purge = cycle.now
                purge.unused_keys(transaction)
            cycle.purged += purge.absent(transaction, self._old_output)
            self._last_purge, self._old_output, self._cutoff = cycle.now, [], cutoff
        cycle.wake_by(self._last_purge + self._interval)

    def scan_output(self) -> None:
        """List old output here, whose requests another host may have purged. Call this outside the lock."""
        if self._cutoff is not None:
            self._scan_position, self._old_output = output.next_subfolder(
                self._output, self._scan_position, self._cutoff
            )
            self._cutoff = None
