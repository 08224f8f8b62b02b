"""The operator's actions on a request: hold, release, cancel, restart, delete and resend."""

from collections.abc import Callable

from poolmgr.batch.rules.status import ACTIONS, FAILED, FINISHED, Status
from poolmgr.batch.store import lifecycle, outbox
from poolmgr.batch.store.outbox import OutboxState
from poolmgr.batch.store.records import Records, RequestRecord
from poolmgr.errors import Error

Action = Callable[[Records, RequestRecord], None]

_CANCELLED = "an operator cancelled it"


def perform(records: Records, action: Action, instance: int) -> None:
    """Apply one of the functions below to a request, if the request's status allows it."""
    record, name = records.get(instance, lock=True), action.__name__
    if name in ACTIONS and record.status not in ACTIONS[name]:
        blocked = {Status.BLOCKED} if Status.QUEUED in ACTIONS[name] else set()
        *others, last = sorted(ACTIONS[name] - {Status.DELETE} | blocked)
        allowed = f"{', '.join(others)} or {last}" if others else last
        raise Error(f"cannot {name} request {instance}: its status is {record.status}, and must be {allowed}")
    action(records, record)


def hold(records: Records, record: RequestRecord) -> None:
    after_release = record.status.value if record.status is Status.PENDING else None
    records.move(record, Status.HOLD, verdict=after_release)


def release(records: Records, record: RequestRecord) -> None:
    records.move(record, Status(record.verdict or Status.QUEUED), verdict=None)


def cancel(records: Records, record: RequestRecord) -> None:
    running = record.status in (Status.PROCESSING, Status.CANCEL)
    if running:
        records.move(record, Status.CANCEL, verdict=Status.CANCELLED.value, message=_CANCELLED)
    for item in records.items(record):
        item = records.get(item.instance, lock=True)
        if item.status not in FINISHED:
            cancel(records, item)
    if not running:
        lifecycle.end(records, record, Status.CANCELLED, _CANCELLED)


def restart(records: Records, record: RequestRecord) -> None:
    """Restart the request's outermost job, since an item runs only as part of its job."""
    record = records.root(record)
    if record.status not in ACTIONS["restart"]:
        raise Error(f"cannot restart an item of job {record.instance}, whose status is {record.status}")
    for member in records.family(record):
        if member.status in FAILED:
            task = records.key_of(member).task
            if not task.restartable:
                raise Error(f"cannot restart request {member.instance}: {task.name} is not restartable")
            status = Status.PENDING if member.parent else Status.QUEUED
            records.move(
                member, status, attempt=member.attempt + 1, retried=0, message=None, **lifecycle.CLEARED
            )


def delete(records: Records, record: RequestRecord) -> None:
    if record.parent:
        raise Error(f"cannot delete request {record.instance} alone: it is an item of job {record.parent}")
    for member in records.family(record):
        records.move(member, Status.DELETE, request_key=None)


def resend(records: Records, record: RequestRecord) -> None:
    """Queue a request's report again if it is Not Posted. For a job, do so for every item."""
    found = [outbox.report_of(records.transaction, member.instance) for member in records.family(record)]
    failed = [report for report in found if report and report.state is OutboxState.FAILED]
    if not failed:
        raise Error(f"cannot resend request {record.instance}: it has nothing that is Not Posted")
    for report in failed:
        outbox.write(records.transaction, report, OutboxState.WAITING, attempts=0, due=records.now)
    records.transaction.changed = True
