"""Starting what the rules choose."""

import itertools

from poolmgr.batch.rules.admission import Admission
from poolmgr.batch.rules.admission_key import Lane
from poolmgr.batch.rules.choosing import choose
from poolmgr.batch.scheduling.cycle import Cycle
from poolmgr.batch.store import lifecycle
from poolmgr.batch.store.records import RequestRecord

_AT_ONCE = 100  # others wait for the transaction


def launch(cycle: Cycle) -> None:
    records, server = cycle.records, cycle.server
    admission = Admission(cycle.servers, map(records.slot, cycle.active), cycle.now)
    if server.pause(cycle.now) or admission.room(server) <= 0:
        return

    def is_due(when: float) -> bool:
        if when > cycle.now:
            cycle.wake_by(when)
        return when <= cycle.now

    def head(lane: Lane, most: int) -> list[RequestRecord]:
        return [record for record in records.head(lane, min(most, _AT_ONCE)) if is_due(record.due)]

    lanes = [lane for lane in records.lanes() if is_due(lane.due)]
    chosen = list(itertools.islice(choose(admission, server, lanes, head), _AT_ONCE))
    processes = [(record, slot) for record, slot in chosen if not slot.terms.is_job]
    cycle.started += records.initiate((record, slot.server, slot.assignment) for record, slot in processes)
    for record, slot in chosen:
        if slot.terms.is_job:
            lifecycle.begin_job(records, record, server.name)
        elif slot.terms.task.timeout:
            cycle.wake_by(cycle.now + slot.terms.task.timeout)
    cycle.filled = admission.room(server) <= 0
    if len(chosen) == _AT_ONCE:
        cycle.wake_by(cycle.now)
