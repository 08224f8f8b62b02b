"""The operator's actions on a request: hold, release, cancel, restart and delete."""

from poolmgr.batch.rules.status import ACTIONS, FAILED, FINISHED, Status
from poolmgr.batch.store import lifecycle
from poolmgr.batch.store.records import Records, RequestRecord
from poolmgr.errors import Error

_CANCELLED = "an operator cancelled it"


def perform(records: Records, action: str, instance: int) -> None:
    record = records.get(instance, lock=True)
    if record.status not in ACTIONS[action]:
        blocked = {Status.BLOCKED} if Status.QUEUED in ACTIONS[action] else set()
        *others, last = sorted(ACTIONS[action] - {Status.DELETE} | blocked)
        allowed = f"{', '.join(others)} or {last}" if others else last
        raise Error(
            f"cannot {action} request {instance}: its status is {record.status}, and must be {allowed}"
        )
    _HANDLERS[action](records, record)


def _hold(records: Records, record: RequestRecord) -> None:
    after_release = record.status.value if record.status is Status.PENDING else None
    records.move(record, Status.HOLD, verdict=after_release)


def _release(records: Records, record: RequestRecord) -> None:
    records.move(record, Status(record.verdict or Status.QUEUED), verdict=None)


def _cancel(records: Records, record: RequestRecord) -> None:
    running = record.status in (Status.PROCESSING, Status.CANCEL)
    if running:
        records.move(record, Status.CANCEL, verdict=Status.CANCELLED.value, message=_CANCELLED)
    for item in records.items(record):
        item = records.get(item.instance, lock=True)
        if item.status not in FINISHED:
            _cancel(records, item)
    if not running:
        lifecycle.end(records, record, Status.CANCELLED, _CANCELLED)


def _restart(records: Records, record: RequestRecord) -> None:
    """Restart the request's outermost job, since an item runs only as part of its job."""
    record = records.root(record)
    if record.status not in ACTIONS["restart"]:
        raise Error(f"cannot restart an item of job {record.instance}, whose status is {record.status}")
    for member in records.family(record):
        if member.status in FAILED:
            task = records.terms(member.terms).task
            if not task.restartable:
                raise Error(f"cannot restart request {member.instance}: {task.name} is not restartable")
            status = Status.PENDING if member.parent else Status.QUEUED
            records.move(
                member, status, attempt=member.attempt + 1, retried=0, message=None, **lifecycle.CLEARED
            )


def _delete(records: Records, record: RequestRecord) -> None:
    if record.parent:
        raise Error(f"cannot delete request {record.instance} alone: it is an item of job {record.parent}")
    for member in records.family(record):
        records.move(member, Status.DELETE, request_key=None)


_HANDLERS = {"hold": _hold, "release": _release, "cancel": _cancel, "restart": _restart, "delete": _delete}
