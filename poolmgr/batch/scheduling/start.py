"""The step of a cycle that starts the requests which the rules choose."""

import itertools

from poolmgr.batch.rules.admission_key import Lane
from poolmgr.batch.rules.start_order import choose
from poolmgr.batch.rules.why_blocked import Admission
from poolmgr.batch.scheduling.cycle import Cycle
from poolmgr.batch.store import lifecycle
from poolmgr.batch.store.records import RequestRecord

_MAX_STARTS = 100  # One cycle starts at most this many, since other writers wait for its lock.


def start_requests(cycle: Cycle) -> None:
    records, server = cycle.records, cycle.server
    admission = Admission(cycle.servers, map(records.slot, cycle.active), cycle.now)
    if server.pause_reason(cycle.now) or admission.room(server) <= 0:
        return

    def is_due(when: float) -> bool:
        if when > cycle.now:
            cycle.wake_by(when)
        return when <= cycle.now

    def head(lane: Lane, limit: int) -> list[RequestRecord]:
        return [record for record in records.head(lane, min(limit, _MAX_STARTS)) if is_due(record.due)]

    lanes = [lane for lane in records.lanes() if is_due(lane.due)]
    chosen = list(itertools.islice(choose(admission, server, lanes, head), _MAX_STARTS))
    processes = [(record, slot) for record, slot in chosen if not slot.key.is_job]
    cycle.started += records.initiate((record, slot.server, slot.assignment) for record, slot in processes)
    for record, slot in chosen:
        if slot.key.is_job:
            lifecycle.begin_job(records, record, server.name)
        elif slot.key.task.timeout:
            cycle.wake_by(cycle.now + slot.key.task.timeout)
    cycle.filled = admission.room(server) <= 0
    if len(chosen) == _MAX_STARTS:
        cycle.wake_by(cycle.now)
