"""Keeping the active requests true to their processes.

Each is its own agent's to tend, and anyone's while that agent is down. A run is lost only when its
processes have gone or, where those cannot be seen, when its lease has run out.
"""

from poolmgr.batch.execution.identity import ProcessIdentity
from poolmgr.batch.rules.leases import FailureDetector
from poolmgr.batch.rules.status import Status
from poolmgr.batch.scheduling.cycle import Cycle
from poolmgr.batch.scheduling.runner_calls import RunnerCalls
from poolmgr.batch.store import lifecycle
from poolmgr.batch.store.records import RequestRecord
from ubb.durations import format_duration


def tend(cycle: Cycle, calls: RunnerCalls, contact: FailureDetector) -> None:
    paused = cycle.server.pause(cycle.now)
    for record in cycle.active:
        terms = cycle.records.terms(record.terms)
        if terms.is_job or (record.server != cycle.name and cycle.servers[record.server or ""].alive):
            continue
        if record.status is not Status.INITIATED:
            _watch(cycle, _timed(cycle, record, terms.task.timeout), calls, contact)
        elif (paused or not calls.is_open(record)) and lifecycle.withdraw(cycle.records, record):
            cycle.withdrawn.append(record)
            if fault := calls.fault(record):
                calls.suspect(fault)
        elif terms.task.timeout:  # nobody says when it is claimed
            cycle.wake_by(cycle.now + terms.task.timeout)
    calls.keep(cycle.active)


def _timed(cycle: Cycle, record: RequestRecord, timeout: float | None) -> RequestRecord:
    if not (timeout and record.started and record.status is Status.PROCESSING):
        return record
    if cycle.now < record.started + timeout:
        cycle.wake_by(record.started + timeout)
        return record
    message = f"it ran longer than its timeout of {format_duration(timeout, exact=True)}"
    return cycle.records.move(record, Status.CANCEL, verdict=Status.ERROR.value, message=message) or record


def _watch(cycle: Cycle, record: RequestRecord, calls: RunnerCalls, contact: FailureDetector) -> None:
    ending = record.status is Status.CANCEL
    if calls.is_open(record) and not ending:
        return
    worker = ProcessIdentity.decode(record.worker or "")
    if worker.is_local:
        if left := [process for process in (worker.process, worker.keeper) if not process.wait(0)]:
            cycle.awaited.append(left[0])
            cycle.doomed += [worker] * ending
            return
        loss = f"its runner (pid {worker.process.pid}) died"
        loss += f": {fault}" if (fault := calls.fault(record)) else ""
        if cycle.server.closing:
            loss = f"it was still running when {cycle.name} shut down, and {loss}"
    else:
        if not contact.expired(record.beat or 0, cycle.servers[record.server or ""].lease):
            return
        loss = f"its host {worker.host} was silent for {cycle.now - (record.beat or 0):.1f} s"
    status, message = (Status(record.verdict or ""), record.message) if ending else (Status.ERROR, loss)
    if lifecycle.end(cycle.records, record, status, message):
        cycle.notes.append(f"request {record.instance} has ended: {message}")
